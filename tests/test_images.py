import base64
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from groundglass import InputError, TooLargeError
from groundglass.images import decode_base64, decode_image
from tests.drawing import dicom, encode
from tests.image_cases import LEVELS, PHOTO, REFUSED, TWELVE_BIT, TWINS

# Pillow warns from 89 megapixels, which is under our limit.
pytestmark = pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")


@pytest.mark.parametrize("name", TWINS)
def test_file_decodes_to_its_clean_twin(name):
    twin = TWINS[name]
    picture = decode_image(twin.file)
    assert (picture.pixels.mode, picture.pixels.size, picture.frames) == ("RGB", twin.clean.size, twin.frames)
    difference = np.asarray(picture.pixels, int) - np.asarray(twin.clean.convert("RGB"))
    assert np.abs(difference).mean() <= twin.tolerance
    assert picture.pixels.info == {}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_file_is_refused_with_its_cause(name):
    file, status, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause) as refusal:
        decode_image(file)
    assert isinstance(refusal.value, TooLargeError) == (status == 413)


def test_path_bytes_and_pillow_image_agree(tmp_path):
    path = tmp_path / "really_a_png.jpg"
    path.write_bytes(TWINS["png orientation"].file)
    with Image.open(path) as opened:
        digests = {decode_image(source).digest for source in (path, str(path), path.read_bytes(), opened, PHOTO)}
    assert len(digests) == 1


def test_missing_file_is_named():
    with pytest.raises(InputError, match=r"absent\.jpg.*No such file"):
        decode_image("absent.jpg")


def test_white_page_with_transparent_margin_stays_on_white():
    page = Image.new("RGBA", (100, 100), (0, 0, 0, 0))
    page.paste("white", (5, 5, 95, 95))
    page.paste("black", (20, 20, 80, 22))
    assert decode_image(page).pixels.getpixel((0, 0)) == (255, 255, 255)


def test_values_that_are_not_finite_do_not_set_the_range():
    values = LEVELS.astype(np.float32)
    values[0, :2] = np.nan, np.inf
    decoded = np.asarray(decode_image(encode(Image.fromarray(values), "TIFF")).pixels)
    np.testing.assert_array_equal(decoded[1:, :, 0], LEVELS[1:])


def test_dicom_tags_reach_no_log_or_message(caplog):
    caplog.set_level("INFO")
    file = dicom(TWELVE_BIT, WindowCenter="2040.125", WindowWidth=4081).replace(b"2040.125", b"Secret^N")
    with pytest.raises(InputError) as refusal:
        decode_image(file)
    assert "Secret" not in caplog.text + str(refusal.value)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(sorted(TWINS)), st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_damage_gives_rgb_or_an_input_error(name, offset, junk):
    file = TWINS[name].file
    try:
        picture = decode_image(file[:offset] + junk + file[offset + len(junk) :])
    except InputError:
        return
    assert picture.pixels.mode == "RGB"


@given(st.binary(min_size=1), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_base64_in_every_spelling(data, url_safe, unpadded, wrapped, prefixed):
    text = (base64.urlsafe_b64encode if url_safe else base64.b64encode)(data).decode()
    text = text.rstrip("=") if unpadded else text
    text = "\r\n".join(textwrap.wrap(text, 8)) + "\n" if wrapped else text
    assert decode_base64("data:image/png;base64," * prefixed + text) == data


@pytest.mark.parametrize(("text", "cause"), [("photo.jpg", "base64"), ("é", "base64"), ("http://localhost/a", "URL")])
def test_text_that_is_not_base64_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        decode_base64(text)
