from hypothesis import given
from hypothesis import strategies as st

from groundglass.engine.slots import SCRATCH_SLOT, KeyValues, Slots


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 20))))
def test_no_slot_has_two_owners_and_freed_ones_are_reused(actions):
    store, held, most = KeyValues(), {}, 0
    for owner, count in actions:
        held.pop(owner, None)
        held[owner] = Slots(store), count
        taken = [slot for slots, size in held.values() for slot in slots.first(size)]
        most = max(most, len(taken))
        assert len(set(taken)) == len(taken) == sum(size for _, size in held.values())
        assert all(SCRATCH_SLOT < slot <= most for slot in taken)


def test_prefix_keeps_its_slots_while_a_request_continues_it():
    store = KeyValues()
    prefix = Slots(store)
    shared = prefix.first(3)
    request = Slots(store, prefix)
    del prefix
    assert request.first(5)[:3] == shared
    assert not set(store.take(10)) & set(request.first(5))
