"""Times Tilewright beside its peers."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    chart,
    cores,
    deployed,
    endurance,
    fleet,
    footprint,
    forest,
    gpu,
    kernels,
    language,
    libraries,
    networks,
    operators,
    pipelines_race,
    pool,
    pretrained,
    pytorch,
    quantized,
    release,
    scaling,
    symbolic,
    tflite,
    tuning,
    updates,
    user_kernels,
    weights,
)
from benchmarks.peers import PEERS
from benchmarks.settings import Settings

SUITES: dict[str, Callable[[Settings], bool]] = {
    "networks": networks.run_main,
    "others": networks.run_others,
    "pretrained": pretrained.run,
    "deployed": deployed.run,
    "language": language.run,
    "pytorch": pytorch.run,
    "release": release.run,
    "cores": cores.run,
    "tflite": tflite.run,
    "quantized": quantized.run,
    "weights": weights.run,
    "operators": operators.run,
    "symbolic": symbolic.run,
    "forest": forest.run,
    "libraries": libraries.run,
    "kernels": kernels.run,
    "user-kernels": user_kernels.run,
    "pipelines": pipelines_race.run,
    "tuning": tuning.run_networks,
    "tuning-kernels": tuning.run_kernels,
    "tuning-pipelines": tuning.run_pipelines,
    "tuning-search": tuning.run_search,
    "footprint": footprint.run,
    "fleet": fleet.run_lists,
    "cache": fleet.run_cache,
    "scaling": scaling.run,
    "clblast": gpu.run_products,
    "gpu": gpu.run_networks,
    "pool": pool.run,
    "updates": updates.run_updates,
    "histogram": updates.run_histograms,
    "endurance": endurance.run,
    "chart": chart.run,  # Last, since it draws what the others have recorded.
}


def names(text: str) -> list[str]:
    return text.split(",")


def counts(text: str) -> list[int]:
    return [int(count) for count in names(text)]


def main() -> int:
    cache = Path(os.environ.get("TILEWRIGHT_CACHE", Path.home() / ".cache/tilewright"))
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; default: all")
    add("--networks", type=names, metavar="A,B", help="time these, which lie in --models")
    add("--families", type=names, metavar="A,B", help="of `operators`, such as top_k,pool/max")
    add("--kernels", type=names, metavar="A,B", help="the kernels or pipelines to tune")
    add("--seconds", type=float, metavar="60", help="the budget for tuning each")
    add("--peers", type=names, default=list(PEERS), metavar="A,B", help=", ".join(PEERS))
    add("--threads", type=counts, default=[1, 2], metavar="1,2")
    add("--rounds", type=int, default=21, metavar="21", help="0 only checks the networks' outputs")
    add("--models", type=Path, default=cache / "models", metavar="FOLDER")
    add("--release", type=Path, metavar="COMMAND", help="the `tilewright` of a release to race")
    options = vars(parser.parse_args())
    suites = options.pop("suites") or (["networks"] if options["networks"] else list(SUITES))
    settings = Settings(**options)
    for given, known in ((suites, SUITES), (settings.peers, PEERS)):
        if unknown := set(given) - set(known):
            parser.error(f"{', '.join(unknown)} is not one of {', '.join(known)}")
    if settings.rounds < (
        0 if set(suites) <= {"networks", "others", "pretrained", "libraries", "pytorch"} else 1
    ):
        parser.error("--rounds is too small")
    results = [SUITES[suite](settings) for suite in suites]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
