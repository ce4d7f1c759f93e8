"""The benchmark runs, reports what it measured, and times nothing that disagrees with flowrecon."""

import dataclasses
import importlib
import json
import math
import platform
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

import flowrecon as fr
from tests.forked import run_script


@pytest.fixture(scope="module")
def bench():
    """The benchmark's modules, and a function that runs its command."""
    threads, tuned = torch.get_num_threads(), torch.backends.cudnn.benchmark
    with pytest.MonkeyPatch.context() as patch:
        names = ("agreement", "aims", "case", "catalog", "eager", "job", "memory", "run", "tables")
        modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
        main = importlib.import_module("benchmarks.command").main
        # It cannot be undone, and this process has other tests to run.
        patch.setattr("benchmarks.allocator.keep_warm", lambda: None)

        def command(*args):
            return CliRunner().invoke(main, ["--threads=1", *map(str, args)])

        yield SimpleNamespace(command=command, **modules)
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = tuned


@pytest.fixture(scope="module")
def quick(bench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    suites = dict.fromkeys(case.name.partition("/")[0] for case in bench.catalog.CASES)
    result = bench.command(*suites, "--quick", "--no-memory", "--output", folder / "run")
    assert result.exit_code == 0, (result.output, result.exception)
    record = json.loads((folder / "run.json").read_text())
    results = {entry["name"]: entry for entry in record["results"]}
    return SimpleNamespace(folder=folder, printed=result.stdout, record=record, results=results)


@pytest.fixture
def setting(bench):
    return bench.case.Setting("cpu", 1, *bench.catalog.SIZES["quick"], seconds=0, compile=False)


def test_every_case_runs_beside_peers_that_agree(bench, quick):
    assert list(quick.results) == [case.name for case in bench.catalog.CASES]
    for result in quick.results.values():
        own, *peers = result["entries"]
        assert own["name"] == "flowrecon" and result["rounds"] >= 5
        assert any(peer["kind"] == "eager" for peer in peers)
        assert all(peer["error"] < 1e-3 for peer in peers)
        assert set(result["left_out"].values()) <= {"not installed"}


def test_the_three_files_hold_every_case_and_the_machine(quick):
    assert {path.name for path in quick.folder.iterdir()} == {"run.md", "run.json", "run.png"}
    assert (quick.folder / "run.png").read_bytes().startswith(b"\x89PNG")
    text = (quick.folder / "run.md").read_text()
    assert text.strip() == quick.printed.strip()
    assert all(f"| {result['title']} |" in text for result in quick.results.values())
    assert "### Shares of the training step" in text and "### Aims" not in text
    assert quick.record["hardware"] in text
    assert quick.record["info"]["torch"] == torch.__version__
    assert "kornia" in quick.record["versions"]


def test_both_whole_training_steps_lead_the_tables(quick):
    tables = quick.printed.split("### ")
    assert tables[0].startswith(f"Measured on {quick.record['hardware']}")
    assert tables[1].startswith("Whole training steps")
    assert "| PWC-Net's training step |" in tables[1] and "| RAFT's training step |" in tables[1]


def test_each_job_is_scored_beside_its_peer_or_left_out_with_the_reason(bench, tmp_path):
    result = bench.command("fit", "--quick", "--no-memory", "--output", tmp_path / "run")
    assert result.exit_code == 0, (result.output, result.exception)
    jobs = {job["name"]: job for job in json.loads((tmp_path / "run.json").read_text())["jobs"]}
    assert list(jobs) == [job.name for job in bench.catalog.JOBS]
    # Zero flow misses the small natural pair by 7 px, and the vortex by 0.5.
    for name, most in {"fast": 3.5, "objects": 3.5, "auto": 3.5, "piv": 0.25}.items():
        found = jobs[f"fit/{name}"]["comparison"]
        assert 0 < found["ours"]["error"] < most and 0 < found["peer"]["error"] < most
    assert jobs["fit/video"]["comparison"]["inputs"] == "4 frames of 96x64"
    assert "| fit/memory | memory is measured only on Linux, and not with" in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is read from Linux")
def test_a_fits_peak_memory_is_that_of_a_whole_process(bench, tmp_path):
    result = bench.command("fit/memory", "--quick", "--output", tmp_path / "run")
    assert result.exit_code == 0, (result.output, result.exception)
    (job,) = json.loads((tmp_path / "run.json").read_text())["jobs"]
    # torch alone takes more than the lower bound, and the frames take 124 kB.
    assert 5e7 < job["comparison"]["ours"]["peak_bytes"] < 2e9


def test_a_job_whose_process_fails_is_named_with_its_error(bench, tmp_path, monkeypatch):
    failing = [sys.executable, "-c", "raise SystemExit('no kernels')"]
    monkeypatch.setattr("benchmarks.video.worker_command", lambda setting: failing)
    result = bench.command("fit/video", "--quick", "--output", tmp_path / "run")
    assert result.exit_code == 1 and "fit/video was not timed" in result.output
    assert result.output.rstrip().endswith("failed: no kernels")


def test_a_jobs_ratios_and_verdicts(bench):
    job = bench.job
    own, peer = job.Side("flowrecon", 0.02, 0.9, 13 * 10**8), job.Side("DIS", 0.05, 1.0)
    target = job.Target(time=0.5, error=0.8, peak_bytes=1.2e9)
    result = job.JobResult("fit/x", "Fit", target, job.Comparison("2 pairs", own, peer))
    assert (
        "| Fit | 2 pairs | DIS | 20.0 / 50.0 | 2.5x as fast | 0.900 / 1.00 | 0.90 | 1,300 | "
        "2x as fast, met; 0.8x the error, missed; 1,200 MB, missed |"
    ) in bench.tables.jobs([result], with_targets=True)


def test_errors_over_pairs_are_geometric_means_and_times_are_means(bench):
    from benchmarks.fitting import over_pairs

    found = over_pairs([bench.job.Side("a", 1, 0.1), bench.job.Side("a", 3, 10)])
    assert (found.seconds, found.error) == pytest.approx((2, 1))


def test_a_chosen_build_is_the_one_that_runs(bench, tmp_path, monkeypatch):
    monkeypatch.setattr("flowrecon._native.loader.loaded", {})
    options = ["--quick", "--only-ours", "--build=baseline", "--output", tmp_path / "run"]
    assert "with flowrecon's baseline build" in bench.command("correlation", *options).stdout
    assert json.loads((tmp_path / "run.json").read_text())["info"]["cpu"] == "native (baseline)"


# glibc maps a block of 32 MiB or more afresh each time, whatever it has freed before.
LARGE_TEMPORARIES = """
import sys
import torch
from benchmarks import allocator, case, catalog, command

def fill():
    return torch.ones(10**7)[:1].clone()

problem = case.Problem([torch.ones(1)], [
    case.ours(lambda x: fill()), case.Contestant("peer", "eager", lambda x: fill())
])
catalog.JOBS.clear()
catalog.CASES[:] = [case.Case("warp/large", "Large", lambda setting: problem)]
if sys.argv[1] == "cold":
    allocator.keep_warm = lambda: None
command.main(["--threads=1", "--seconds=0.2", "--output", sys.argv[2]])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other rules")
@pytest.mark.parametrize("allocator", ["warm", "cold"])
def test_no_contestant_faults_its_memory_in_again(tmp_path, allocator):
    printed = run_script(LARGE_TEMPORARIES, allocator, tmp_path / "run")
    (result,) = json.loads((tmp_path / "run.json").read_text())["results"]
    own, peer = (entry["page_faults"] for entry in result["entries"])
    # The 40 MB are 19 pages even of the largest kind.
    assert max(own, peer) < 5 if allocator == "warm" else min(own, peer) >= 19
    assert f"at most {own:,.0f} page faults, and of any peer at most {peer:,.0f}." in printed


def test_the_bytes_and_operations_are_counted(quick):
    # Three channels in, three out and two of flow, at 64x128.
    assert quick.results["warp/frames-forward"]["work"]["bytes"] == 8 * 64 * 128 * 4
    assert quick.results["correlation/gradients"]["work"]["operations"] == 3 * 81 * (2 * 8 * 6 * 10)


def test_every_aim_names_a_case_and_one_of_its_peers(bench, quick):
    for aim in bench.aims.AIMS:
        for result in (quick.results[name] for name in aim.cases):
            peers = [*(entry["name"] for entry in result["entries"]), *result["left_out"]]
            assert aim.over in (*peers, "eager", "compiled", "memory", "copy")


def test_ratios_are_to_the_fastest_and_the_leanest_peer(bench):
    def entry(name, kind, seconds, peak):
        return bench.run.Entry(name, kind, seconds, (seconds, seconds), 0.0, peak)

    entries = [
        entry("flowrecon", "ours", 0.002, 10**6),
        entry("lean", "eager", 0.1, 4 * 10**6),
        entry("fast", "eager", 0.04, 9 * 10**6),
        entry("torch.compile", "compiled", 0.012, None),
    ]
    work = bench.case.Work(3 * 10**6, 50 * 10**6)
    result = bench.run.Result("losses/census", "Census", (1, 3, 8, 8), 5, entries, work, 0.0005)
    text = bench.tables.markdown([result], "cpu", with_aims=True)
    assert "| Census | 1x3x8x8 | 2.00 | 100 | 40.0 | 12.0 | 20.0x | 6.0x |" in text
    assert "| Census | 3.00 | 0.500 | 4.0x | 50.0 | 25.0 |" in text
    assert "| the fastest eager peer | 20.0x | 15x, met | 25x, missed |" in text
    assert "| the leanest peer's memory | 4.0x | 5x, missed |" in text


def _nan_pixel(image, flow):
    warped = fr.resample2d(image, flow).clone()
    warped[0, 0, 0, 0] = math.nan
    return warped


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (partial(fr.resample2d, padding="zeros"), "in result 0"),
        (lambda image, flow: fr.resample2d(image.detach(), flow), "in result 1"),
        (lambda image, flow: fr.resample2d(image, flow + (flow - flow.detach()) / 99), "result 2"),
        (_nan_pixel, "by nan"),
        (lambda image, flow: fr.resample2d(image, flow)[:, :1], "shapes"),
    ],
    ids=["values", "no gradient", "gradient 1% off", "one NaN", "shape"],
)
def test_a_peer_that_disagrees_is_not_timed(bench, monkeypatch, tmp_path, wrong, message):
    monkeypatch.setattr(bench.eager, "warp", wrong)
    name = "warp/frames-both-gradients"
    result = bench.command("--quick", name, "--output", tmp_path / "run")
    assert result.exit_code == 1 and not list(tmp_path.iterdir())
    assert f"{name} was not timed: grid_sample" in result.output and message in result.output


def test_a_peer_that_cannot_run_is_left_out_with_the_reason(bench, monkeypatch, setting):
    def broken(image, flow):
        raise RuntimeError("no kernel")

    monkeypatch.setattr(bench.eager, "warp", broken)
    (case,) = bench.catalog.select(["warp/small-both-gradients"])
    result = bench.run.run_case(case, setting)
    assert [entry.name for entry in result.entries] == ["flowrecon", "kornia"]
    assert result.left_out == {"grid_sample": "RuntimeError: no kernel"}


def test_peak_memory_is_that_of_the_result_for_a_warp(bench, setting):
    if not bench.memory.measurable("cpu"):
        pytest.skip("resident memory is read from Linux")
    run_script("")  # A process has one fork server, and later tests need theirs, not this one's.
    setting = dataclasses.replace(setting, features=(1, 32, 256, 256), peers=False)
    (case,) = bench.catalog.select(["warp/features-forward"])
    (own,) = bench.run.run_case(case._replace(memory=True), setting).entries
    assert own.peak_bytes == pytest.approx(4 * math.prod(setting.features), rel=0.2)


def test_names_pick_suites_and_cases_and_only_ours_drops_the_peers(bench, tmp_path):
    names = ("correlation", "losses/ssim3", "warp/small-f*")
    assert bench.command("--quick", "--only-ours", *names, "--output", tmp_path / "run").stdout
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert {result["name"]: len(result["entries"]) for result in results} == dict.fromkeys(
        ["warp/small-forward", "losses/ssim3", "correlation/forward", "correlation/gradients"], 1
    )


def test_compiled_peers_can_be_left_out_of_some_cases(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    options = ["--seconds=0", "--no-compile-in=warp/small-b*", "--output", tmp_path / "run"]
    assert bench.command("warp/small-*", *options).exit_code == 0
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    compiled = {r["name"]: any(e["kind"] == "compiled" for e in r["entries"]) for r in results}
    assert compiled == {"warp/small-forward": True, "warp/small-both-gradients": False}


def test_bad_arguments_are_refused_before_anything_runs(bench, tmp_path):
    assert "No suite or case is called 'wrap'" in bench.command("wrap").output
    assert "does not exist" in bench.command("--output", tmp_path / "absent" / "run").output
