import asyncio
import errno
import os

import pytest

from fanshot.engine.errors import FatalError
from fanshot.engine.store.frames import scan_frames
from fanshot.engine.store.journal import Journal, Kind


def key(number):
    return number.to_bytes(32)


def texts(folder, count):
    found = Journal(folder).get_many(Kind.REPLY, map(key, range(count)))
    return {int.from_bytes(key): record["text"] for key, record in found.items()}


@pytest.mark.quick_cases(damage=["flipped"])
@pytest.mark.parametrize("damage", ["cut", "zeroed tail", "zeroed stretch", "flipped"])
async def test_damage_at_any_byte_costs_only_the_frames_that_it_touches(tmp_path, damage):
    journal = Journal(tmp_path)
    for number in range(3):
        await journal.put(Kind.REPLY, key(number), {"text": f"reply {number}"})
    await journal.close()
    [path] = tmp_path.iterdir()
    sound = path.read_bytes()
    frames = [slice(offset, offset + size) for offset, size, _ in scan_frames(path)]
    assert len(frames) == 3

    for at in range(len(sound)):
        damaged = {
            "cut": sound[:at],
            "zeroed tail": sound[:at].ljust(len(sound), b"\0"),
            "zeroed stretch": sound[:at] + bytes(64) + sound[at + 64 :],
            "flipped": sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :],
        }[damage]
        path.unlink()  # On ext4, writing over a file waits for the disk.
        path.write_bytes(damaged)
        assert texts(tmp_path, 3) == {
            n: f"reply {n}" for n, frame in enumerate(frames) if damaged[frame] == sound[frame]
        }


async def test_damage_after_opening_is_not_read_as_data(tmp_path):
    journal = Journal(tmp_path)
    await journal.put(Kind.REPLY, key(0), {"text": "right"})
    await journal.close()
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b"right", b"wrong"))
    assert journal.get(Kind.REPLY, key(0)) is None


async def test_a_record_counts_only_once_synced_and_syncs_are_shared(tmp_path, monkeypatch):
    journal, known_at_sync, fsync = Journal(tmp_path), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (known_at_sync.append(journal.has(Kind.REPLY, key(0))), fsync(fd)))
    await asyncio.gather(*(journal.put(Kind.REPLY, key(n), {"text": str(n)}) for n in range(1000)))
    assert known_at_sync == [False, False]  # The folder, then the segment.
    assert texts(tmp_path, 1000) == {n: str(n) for n in range(1000)}
    await journal.close()


async def test_each_writer_has_its_own_segment_and_the_latest_counts(tmp_path):
    for turn in range(12):
        journal = Journal(tmp_path)
        await journal.put(Kind.REPLY, key(0), {"text": str(turn)})
        await journal.close()
    assert len(list(tmp_path.iterdir())) == 12
    assert texts(tmp_path, 1) == {0: "11"}


async def test_a_failed_sync_fails_its_records_and_all_later_ones(tmp_path, monkeypatch):
    def full(fd):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    journal = Journal(tmp_path)
    await journal.put(Kind.REPLY, key(0), {"text": "kept"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(FatalError, match="No space left"):
            await journal.put(Kind.REPLY, key(1), {"text": "unsure"})
    with pytest.raises(FatalError, match="No space left"):
        await journal.put(Kind.REPLY, key(2), {"text": "never written"})
    await journal.close()
    assert not journal.has(Kind.REPLY, key(1))
    assert texts(tmp_path, 3)[0] == "kept"
    assert 2 not in texts(tmp_path, 3)
