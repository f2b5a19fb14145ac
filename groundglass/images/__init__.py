"""Decoding images, and drawing the altered and content-free ones that labels need."""

from groundglass.images.decode import ImageSource, Picture, decode_base64, decode_image

__all__ = ["ImageSource", "Picture", "decode_base64", "decode_image"]
