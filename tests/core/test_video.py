import hashlib
import os
import tracemalloc
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from harness.core import media as media_module
from harness.core.errors import QuestionError
from harness.core.hashing import digest
from harness.core.media import InMemory, Media
from harness.core.video import Clip, load_frames
from tests.clips import Recipe, number_of, numbered, write_clip
from tests.pictures import sign

COUNT = 75
UNEVEN = [int(tick) for tick in np.cumsum([0, *np.random.default_rng(0).choice([1, 1, 1, 2, 15], COUNT - 1)])]
LATE = list(range(1003, 1003 + COUNT))
OPEN_GOP = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1"}
RECIPES = {
    "b-frames.mp4": Recipe(),
    "open-gop.mp4": Recipe(options=OPEN_GOP),
    "refresh.mp4": Recipe(options={"x264-params": "keyint=12:scenecut=0:intra-refresh=1"}),
    "hevc.mov": Recipe(codec="libx265", options={"x265-params": "keyint=12:log-level=none:pools=none"}),
    "fragments.mp4": Recipe(container={"movflags": "frag_keyframe+empty_moov"}),
    "ntsc.mp4": Recipe(fps=30000 / 1001),
    "trimmed.mp4": Recipe(ticks=list(range(-5, COUNT - 5))),
    "uneven.mp4": Recipe(ticks=UNEVEN),
    "uneven.mkv": Recipe(ticks=UNEVEN),
    "late.mp4": Recipe(ticks=LATE),
    "late.mkv": Recipe(ticks=LATE),
    "late.ts": Recipe(ticks=LATE),
    "no-duration.mkv": Recipe(container={"live": "1"}),
    "longer-sound.mkv": Recipe(sound=12),
    "longer-sound.mp4": Recipe(sound=12),
    "sound-first.mp4": Recipe(sound=5, sound_first=True),
    "vp8.webm": Recipe(codec="libvpx", options={"g": "12"}),
    "plain.avi": Recipe(codec="mpeg4", options={"g": "12"}),
    "h264.avi": Recipe(options={"g": "12", "bf": "0"}),
    "b-frames.avi": Recipe(),
    "mpeg2.ts": Recipe(fps=25, codec="mpeg2video", options={"g": "12", "bf": "2"}),
    "h264.flv": Recipe(),
}


def video(path, until=None):
    return Media.of(path.name, path, video=True, until=until)


def look(path, until=None, max_frames=32, max_pixels=10**9):
    return load_frames(video(path, until), max_frames, max_pixels)


def numbers(frames):
    return [number_of(image) for image in frames.images]


def full_decode(path):
    with av.open(str(path)) as container:
        yield from container.decode(video=0)


@pytest.fixture(scope="module")
def ten_seconds(tmp_path_factory):
    return Recipe().write(tmp_path_factory.mktemp("clips") / "ten.mp4", numbered(100))


@pytest.fixture
def decoded(monkeypatch):
    """The tick of every frame that left the decoder."""
    ticks, decode = [], Clip._decode

    def counting(*arguments):
        for tick, frame in decode(*arguments):
            ticks.append(tick)
            yield tick, frame

    monkeypatch.setattr(Clip, "_decode", counting)
    return ticks


@pytest.mark.parametrize(
    ("until", "max_frames", "times", "expected"),
    [
        (0, 32, [0], [0]),
        (0.1, 32, [0.1], [1]),
        (0.099, 32, [0.099], [0]),
        (2, 32, [0, 1, 2], [0, 10, 20]),
        (3.3, 4, [0.3, 1.3, 2.3, 3.3], [3, 13, 23, 33]),
        (9, 4, [0, 3, 6, 9], [0, 30, 60, 90]),
        (9.95, 1, [9.95], [99]),
        (None, 2, [0, 9.9], [0, 99]),
        (1e30, 2, [0, 9.9], [0, 99]),
    ],
)
def test_one_frame_a_second_up_to_the_question(ten_seconds, until, max_frames, times, expected):
    frames = look(ten_seconds, until, max_frames)
    assert (frames.times, numbers(frames)) == (times, expected)


@given(st.integers(0, 9_999), st.integers(1, 12), st.integers(1, 50_000))
def test_the_budgets_hold_and_no_frame_is_from_the_future(ten_seconds, milliseconds, max_frames, max_pixels):
    frames = look(ten_seconds, milliseconds / 1000, max_frames, max_pixels)
    ((width, height, mode),) = {(*image.size, image.mode) for image in frames.images}
    assert len(frames.images) == len(frames.times) == min(milliseconds // 1000 + 1, max_frames, max_pixels)
    assert (mode, frames.times[-1]) == ("RGB", milliseconds / 1000)
    assert frames.times == pytest.approx(np.linspace(frames.times[0], frames.times[-1], len(frames.times)), abs=1e-5)
    assert width * height * len(frames.images) <= max_pixels
    if width >= 48:
        assert numbers(frames) == [round(time * 1e6) // 100_000 for time in frames.times]
        assert width / height == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("name", RECIPES)
def test_frames_equal_a_full_decode(tmp_path, name):
    recipe = RECIPES[name]
    path = recipe.write(tmp_path / name, numbered(COUNT))
    ticks = [tick for tick in recipe.ticks or range(COUNT) if tick >= 0]
    starts = (np.array(ticks) - ticks[0]) / recipe.fps
    plain = [frame.to_image() for frame in full_decode(path)]
    assert [number_of(image) for image in plain] == list(range(COUNT - len(ticks), COUNT))
    asked = [(None, 32), (None, 3), (0, 1), (2.15, 32), *((start, 1) for start in starts[9:27]), (starts[-3], 2)]
    for until, max_frames in asked:
        frames = look(path, until, max_frames)
        assert frames.times[-1] == pytest.approx(starts[-1] if until is None else until)
        shown = np.searchsorted(starts, np.array(frames.times) + 1e-6, "right") - 1
        assert numbers(frames) == [number_of(plain[index]) for index in shown]
        assert frames.images == [plain[index] for index in shown]


def test_a_real_clip_equals_a_full_decode(shared_data):
    path = shared_data / "egotextvqa" / "dashcam.mp4"
    wanted = {0.1: [2], 4.5: [12, 37, 62, 87, 112], 10.5: list(range(20, 221, 25))}
    indices = {index for own in wanted.values() for index in own}
    plain = {index: frame.to_image() for index, frame in enumerate(full_decode(path)) if index in indices}
    for until, own in wanted.items():
        assert look(path, until).images == [plain[index] for index in own]


@pytest.mark.parametrize("name", ["b-frames.mp4", "no-duration.mkv", "long.ts", "plain.avi"])
def test_a_late_question_skips_most_of_a_long_video(tmp_path, decoded, name):
    path = RECIPES.get(name, Recipe()).write(tmp_path / name, numbered(1500, (48, 16)))
    assert numbers(look(path, 141, max_frames=4)) == [0, 470, 940, 1410]
    assert 4 <= len(decoded) <= 4 * 25


def test_no_frame_is_decoded_twice_or_long_after_the_question(tmp_path, decoded):
    path = Recipe(options={"g": "1000", "sc_threshold": "0"}).write(tmp_path / "one-key.mp4", numbered(100))
    assert numbers(look(path, 4.5)) == [5, 15, 25, 35, 45]
    assert len(decoded) == 47


def test_time_counts_from_the_start_of_playback(tmp_path):
    path = Recipe(ticks=list(range(15, 45)), sound=5).write(tmp_path / "sound-first.mp4", numbered(30))
    assert numbers(look(path, 3)) == [0, 0, 5, 15]
    assert numbers(look(path, 0.1)) == [0]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("until", [None, 0, 0.1, 7])
def test_a_one_frame_clip(tmp_path, suffix, until):
    picture = sign("ONLY", (101, 51))
    (image,) = look(write_clip(tmp_path / f"one.{suffix}", [picture]), until).images
    assert np.abs(np.asarray(image, int) - np.asarray(picture)).max() <= 2


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phone_video_is_turned_upright(tmp_path, degrees, mirrored):
    upright = sign("UP 7", (96, 48))
    stored = (ImageOps.mirror(upright) if mirrored else upright).rotate(-degrees, expand=True)
    for image in look(Recipe(1, display=(degrees, mirrored)).write(tmp_path / "phone.mp4", [stored] * 2)).images:
        assert np.abs(np.asarray(image, float) - np.asarray(upright)).mean() < 4


@pytest.mark.parametrize(("display", "size"), [(None, (144, 32)), ((90,), (32, 144))])
def test_pixels_become_square(tmp_path, display, size):
    path = Recipe(pixel_aspect=Fraction(3, 2), display=display).write(tmp_path / "wide.mp4", numbered(1))
    assert look(path).images[0].size == size


def test_frames_keep_one_size_when_the_video_changes_its_own(tmp_path):
    parts = [
        Recipe(ticks=list(range(start, start + 20)))
        .write(tmp_path / "part.ts", numbered(40, size)[first:][:20])
        .read_bytes()
        for start, first, size in [(10, 0, (96, 32)), (30, 20, (192, 64))]
    ]
    (tmp_path / "both.ts").write_bytes(b"".join(parts))
    frames = look(tmp_path / "both.ts")
    assert (numbers(frames), {image.size for image in frames.images}) == ([9, 19, 29, 39], {(96, 32)})


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("index-last.mp4", Recipe()),
        ("index-first.mp4", Recipe(container={"movflags": "faststart"})),
        ("cut.mkv", Recipe()),
        ("cut.flv", Recipe()),
        ("cut.avi", RECIPES["plain.avi"]),
    ],
)
def test_a_cut_off_file_is_named(tmp_path, capfd, name, recipe):
    path = recipe.write(tmp_path / name, numbered(200))
    content = path.read_bytes()
    for share in (0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7):
        path.write_bytes(content[: int(len(content) * share)])
        with pytest.raises(QuestionError, match=f"^{name}: ") as caught:
            look(path, 0.1)
        assert str(tmp_path) not in str(caught.value)
    assert capfd.readouterr().err == ""


def test_damage_fails_only_the_questions_that_need_it(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (36, 64, 64, 3), np.uint8)
    path = Recipe().write(tmp_path / "torn.mp4", [Image.fromarray(pixels) for pixels in noise])
    with av.open(str(path)) as container:
        key = [entry for entry in container.streams.video[0].index_entries if entry.is_keyframe][2]
        middle, rest = key.pos + key.size // 2, key.size // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(bytes(rest))
    assert len(look(path, 1.5).images) == 2
    with pytest.raises(QuestionError, match=r"^torn\.mp4: broken video"):
        look(path, 3)


def test_a_title_in_another_encoding_is_no_obstacle(tmp_path):
    path = Recipe(title="Zurich by night").write(tmp_path / "city.mp4", numbered(11))
    before, title, after = path.read_bytes().partition(b"Zurich")
    assert title
    path.write_bytes(before + "Zürich".encode("latin-1") + after)
    assert numbers(look(path)) == [0, 10]


def test_sound_alone_is_named(tmp_path):
    with pytest.raises(QuestionError, match=r"^talk\.mp4: the file holds no video"):
        look(Recipe(sound=1).write(tmp_path / "talk.mp4", []))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_no_other_file(tmp_path, name, text):
    Recipe().write(tmp_path / "other.ts", numbered(20))
    (tmp_path / name).write_text(text)
    assert len(list(full_decode(tmp_path / name))) == 20
    with pytest.raises(QuestionError, match="not an MP4"):
        look(tmp_path / name)


@pytest.mark.parametrize(("name", "container"), [("long.mp4", {}), ("long.mkv", {}), ("live.mkv", {"live": "1"})])
def test_too_long_a_video_is_refused_undecoded(tmp_path, decoded, name, container):
    recipe = Recipe(1, options={"bf": "0"}, container=container, ticks=list(range(0, 5 * 3600, 600)))
    with pytest.raises(QuestionError, match="limit of 4 hours"):
        look(recipe.write(tmp_path / name, numbered(30)), 1)
    assert not decoded


def test_too_large_a_frame_is_refused_undecoded(tmp_path, decoded):
    path = Recipe(codec="mjpeg", pixels="yuvj420p", options={}).write(
        tmp_path / "big.avi", [Image.new("RGB", (6016, 6000))]
    )
    with pytest.raises(QuestionError, match="limit of 36,000,000 pixels"):
        look(path)
    assert not decoded


def test_a_video_in_memory_gives_the_same_frames(ten_seconds):
    media = video(ten_seconds, 4.2)
    assert load_frames(replace(media, source=InMemory(media.read_bytes())), 8, 9000) == load_frames(media, 8, 9000)
    with pytest.raises(QuestionError, match="changed during the run"):
        load_frames(replace(media, source=InMemory(b"other")), 8, 9000)


def test_a_file_is_hashed_once_and_never_read_whole(tmp_path, monkeypatch):
    path = Recipe().write(tmp_path / "padded.mp4", numbered(50))
    with path.open("ab") as file:
        file.write((30_000_000).to_bytes(4) + b"free" + bytes(30_000_000 - 8))
    hashes, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: hashes.append(1) or file_digest(*arguments))
    monkeypatch.setattr(media_module, "_SETTLED_NS", 0)
    tracemalloc.start()
    media = video(path)
    last = [numbers(load_frames(replace(media, until=until), 1, 10**6)) for until in (1, 2, 3)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (last, len(hashes)) == ([[10], [20], [30]], 1)
    assert peak < 3_000_000


@pytest.mark.parametrize("settled", [False, True])
def test_a_changed_file_is_refused_but_a_touched_one_is_not(tmp_path, monkeypatch, settled):
    if settled:
        monkeypatch.setattr(media_module, "_SETTLED_NS", 0)
    path = Recipe().write(tmp_path / "a.mp4", numbered(20))
    media = video(path)
    os.utime(path, (1e9, 1e9))
    assert numbers(load_frames(media, 1, 10**6)) == [19]
    changed = path.stat().st_ctime_ns
    path.write_bytes(path.read_bytes().replace(b"x264", b"y264"))
    os.utime(path, (1e9, 1e9))
    while settled and path.stat().st_ctime_ns == changed:
        os.utime(path, (1e9, 1e9))
    with pytest.raises(QuestionError, match=r"^a\.mp4: the file changed during the run"):
        load_frames(media, 1, 10**6)
    path.unlink()
    with pytest.raises(QuestionError, match=r"^a\.mp4: No such file"):
        load_frames(media, 1, 10**6)


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path):
    path = Recipe().write(tmp_path / "a.mp4", numbered(2))
    with pytest.raises(QuestionError, match="changed during the run"), video(path).open():
        Recipe().write(path, numbered(3))


def test_the_time_is_part_of_a_videos_identity(ten_seconds):
    keys = [digest(video(ten_seconds, until).identity()) for until in (None, 0, 2, 2.0)]
    assert (len(set(keys)), keys[2]) == (3, keys[3])


def test_a_program_stream_is_refused_as_seeking_in_it_misnames_frames(tmp_path):
    with pytest.raises(QuestionError, match="not an MP4"):
        look(RECIPES["mpeg2.ts"].write(tmp_path / "disc.mpg", numbered(30)))
