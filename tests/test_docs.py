"""The manual's samples and the guides' commands run, and its links lead somewhere."""

import shlex
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tifffile
import torch
from click.testing import CliRunner
from markdown_it import MarkdownIt
from torch.nn import functional

import flowrecon as fr
from flowrecon.cli import main
from flowrecon.io.video import video_writer
from tests.data import ROOT

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/dev/*.md")),
]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
# Of an option that is given twice, the later one counts.
SHORT_TRAINING = shlex.split("--steps 1 --batch 1 --crop 32 32")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def run_command(line):
    """In this process, because a new one would spend seconds on importing torch."""
    program, *arguments = shlex.split(line, comments=True)
    assert program == "flowrecon", f"A guide's commands must all be tested, but this is not: {line}"
    if arguments[0] == "train":
        arguments += SHORT_TRAINING
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


def run_samples(page, commands=False):
    """In order and in one namespace, as a reader would paste them."""
    namespace = {"__name__": "__main__"}
    for token in parse(page):
        language = token.info.strip().lower() if token.type == "fence" else ""
        if language.startswith("py"):
            # The blank lines make a traceback point at the page's own line.
            source = "\n" * (token.map[0] + 1) + token.content
            exec(compile(source, page, "exec"), namespace)
        elif language == "sh" and commands:
            for line in token.content.splitlines():
                run_command(line)


def write_recordings(frames):
    Path("trials").mkdir()
    Path("frames").mkdir()
    for name in ("mouse.mp4", "trials/day1.mp4", "trials/day2.mp4"):
        with video_writer(name, fps=30) as write:
            for frame in frames:
                write(frame)
    for number, frame in enumerate(frames):
        fr.write_image(f"frames/{number}.png", frame)
    shutil.copytree("frames", "plate")
    pages = (4095 * torch.stack(frames)[:, 0]).to(torch.uint16).numpy()
    for name in ("heart.tif", "neurons.tif"):
        tifffile.imwrite(name, pages, photometric="minisblack")


def write_data_sets(first, second, flow):
    files = {
        "Sintel/training/clean/alley_1/frame_0001.png": first,
        "Sintel/training/clean/alley_1/frame_0002.png": second,
        "Sintel/training/flow/alley_1/frame_0001.flo": flow,
        "KITTI/training/image_2/000000_10.png": first,
        "KITTI/training/image_2/000000_11.png": second,
        "KITTI/training/flow_occ/000000_10.png": flow,
    }
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (fr.write_flow if content is flow else fr.write_image)(name, content)
    shutil.copytree("Sintel/training/clean", "Sintel/test/clean")
    shutil.copytree("KITTI/training/image_2", "KITTI/testing/image_2")


@pytest.fixture
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)
    with fr.use_backend("auto"):
        yield


@pytest.fixture
def readers_files(empty_folder):
    """The files that the guides name, of a scene that moves right by one pixel a frame."""
    scene = functional.interpolate(torch.rand(1, 3, 8, 12), (32, 49), mode="bilinear")[0]
    frames = [scene[..., left : left + 48] for left in (1, 0)]
    flow = torch.tensor([1.0, 0.0]).view(2, 1, 1).expand(2, 32, 48)
    write_recordings(frames)
    write_data_sets(*frames, flow)
    Path("points.csv").write_text("name,x,y\nnucleus,20,14\nedge,31.5,22\n")


@each(PAGES)
def test_samples_run(page, empty_folder):
    run_samples(page)


@each(GUIDES)
def test_a_guide_can_be_followed(page, readers_files):
    run_samples(page, commands=True)


@each(PAGES + GUIDES)
def test_links_within_the_repository_lead_to_files(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    links = [urlsplit(child.attrGet("href") or child.attrGet("src") or "") for child in inline]
    paths = [link.path for link in links if not link.scheme]
    assert [path for path in paths if not (page.parent / path).exists()] == []


def test_a_broken_sample_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```sh\nls\n```\n1. Then:\n   ```python\n   1 / x\n   ```\n"
    )
    with pytest.raises(ZeroDivisionError) as failure:
        run_samples(page)
    frame = failure.traceback[-1]
    assert (frame.path, frame.lineno + 1) == (page, 9)


@pytest.mark.parametrize("line", ["flowrecon show missing.flo -o flow.png", "ls"])
def test_a_command_that_fails_or_cannot_be_tested_is_named(tmp_path, empty_folder, line):
    page = tmp_path / "page.md"
    page.write_text(f"```sh\n{line}\n```\n")
    with pytest.raises(AssertionError, match=line):
        run_samples(page, commands=True)
