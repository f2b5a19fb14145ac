from groundglass.engine.views import ViewCache
from groundglass.images import Picture
from groundglass.prompts import Question
from tests.drawing import shapes


def test_same_pixels_share_a_view_until_it_is_the_least_recently_used(engine):
    cache = ViewCache(engine, 2 * engine.view(shapes(0)).bytes)
    first, second = (cache.get(Picture(shapes(seed))) for seed in (0, 1))
    assert cache.get(Picture(shapes(0))) is first
    cache.get(Picture(shapes(2)))
    assert cache.get(Picture(shapes(0))) is first
    assert cache.get(Picture(shapes(1))) is not second


def test_same_bytes_in_another_shape_are_another_image(engine):
    cache, wide = ViewCache(engine, 2**20), shapes(0, (64, 48))
    tall = shapes(0, (48, 64))
    tall.frombytes(wide.tobytes())
    assert cache.get(Picture(wide)) is not cache.get(Picture(tall))


def test_cache_can_be_turned_off(engine):
    cache, picture = ViewCache(engine, 0), Picture(shapes(0))
    assert cache.get(picture) is not cache.get(picture)


def test_view_holds_no_more_than_it_declares(engine):
    view = engine.view(shapes(0))
    assert view.content["pixel_values"].nbytes <= view.bytes
    engine.generate([engine.ask(view, Question("Q"), 1)])
    per_token = sum(table[0].nbytes for table in engine._runner._key_values._tables.values())
    assert view.content.embeddings.nbytes + per_token * len(view.prefix.tokens) <= view.bytes
