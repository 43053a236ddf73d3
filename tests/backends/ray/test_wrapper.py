"""The backend that wraps a model for Ray. It is not started here, so no Ray runs."""

from fanshot.backends import load


def test_it_has_every_public_member_of_the_model(tiny):
    for name in ("scratch:transformer", f"hf:{tiny()}"):
        model = load(name)
        wrapper = load(name, ray=1)
        members = [member for member in dir(model) if not member.startswith("_")]
        assert [member for member in members if not hasattr(wrapper, member)] == []
    assert load("scratch:transformer", ray=1).training_seeds == [1, 2, 3]
