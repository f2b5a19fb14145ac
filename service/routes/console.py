"""The console's files, which need no key and hold no data, and the thumbnails that it shows."""

import asyncio
import base64
from importlib.resources import files
from io import BytesIO

from fastapi import APIRouter, HTTPException, Request, Response
from PIL import Image

from groundglass.images import decode_image
from groundglass.images.perturbations import Strengths, perturb
from service.bodies import WithImage, body_schema, read_body
from service.dependencies import Known, Running
from service.problems import documented

_FILES = {file.name: file for file in files("service").joinpath("console").iterdir()}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
# The browser itself then refuses any other host, and any script that a question might carry.
_POLICY = "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_THUMBNAIL = 320

router = APIRouter(tags=["console"])


@router.get("/", include_in_schema=False)
async def console() -> Response:
    return await console_file("index.html")


@router.get("/console/{name}", include_in_schema=False)
async def console_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    headers = {"Content-Security-Policy": _POLICY}
    return Response(_FILES[name].read_bytes(), headers=headers, media_type=_TYPES[name.rpartition(".")[2]])


class VariantsRequest(WithImage):
    original_only: bool = False


@router.post(
    "/variants", openapi_extra=body_schema(VariantsRequest), responses=documented(400, 413, 415, 422, 429, 504)
)
async def variants(request: Request, service: Running, identity: Known) -> dict[str, str]:
    """The image as it is decoded, under `original`, and each of its variants, as small `data:` URLs."""
    async with service.admission.admit():
        await service.limit_rate(identity.app)
        body = await read_body(request, VariantsRequest, or_form=True)
        monitor = await asyncio.wrap_future(service.loading)
        return await asyncio.wrap_future(monitor.decoders.submit(_thumbnails, body))


def _thumbnails(body: VariantsRequest) -> dict[str, str]:
    picture = decode_image(body.image)
    images = {"original": picture.pixels} | ({} if body.original_only else perturb(picture, Strengths()))
    return {name: _data_url(image) for name, image in images.items()}


def _data_url(image: Image.Image) -> str:
    file = BytesIO()
    width, height = (max(1, side * _THUMBNAIL // max(image.size)) for side in image.size)
    image.resize((width, height), reducing_gap=2).save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
