"""A result in words."""

import os

from suite import references, units
from suite.loaders.catalog import LIBRARIES
from suite.spec import Json, Settings

STAGES = {
    "read": "waiting for reads",
    "decode": "decoding",
    "transform": "the transform",
    "getitem": "your Dataset's own code",
    "collate": "collation",
    "transfer": "normalising and moving the batch",
    "step": "the training step",
}
_NEXT = {
    "read": "Faster storage, a local copy or more workers would help next.",
    "decode": "More cores, smaller source images or storage=decoded would help next.",
    "transform": "More cores, or moving the transform to the GPU, would help next.",
    "getitem": "More cores, or computing that ahead of time, would help next.",
    "collate": "A cheaper collate function would help next.",
    "transfer": "More cores, or a GPU to normalise on, would help next.",
    "step": "Only a faster step would help.",
}
_ALWAYS_SHOWN = {"num_workers": "workers", "batch_size": "batch", "prefetch": "prefetch"}


def library_name(library: str) -> str:
    return library.rpartition(":")[2]


def settings_text(library: str, settings: Settings) -> str:
    """The main knobs, and any other that is not at its default."""
    defaults = {name: knob.default for name, knob in LIBRARIES[library].knobs.items()} if library in LIBRARIES else {}
    defaults["pin_memory"] = False
    parts = [f"{short} {settings[name]}" for name, short in _ALWAYS_SHOWN.items() if name in settings]
    for name, value in settings.items():
        if name not in _ALWAYS_SHOWN and value != defaults.get(name):
            parts.append(str(value) if name in ("decoder", "storage") else f"{name}={str(value).lower()}")
    return ", ".join(parts)


def rate_text(row: Json) -> str:
    return units.rate(row["samples_per_s"], row["ci95"])


def verdict(result: Json) -> str:
    best, baseline = result["best"], result["baseline"]
    if result["command"] == "check":
        return _audit_verdict(result["trials"])
    if best is None:
        if any(trial["status"] == "ok" for trial in result["trials"]):
            return "No setting was within the limits on memory, CPUs and mixing."
        return "No trial succeeded."
    name = f"{library_name(best['library'])} ({settings_text(best['library'], best['settings'])})"
    busy = best["metrics"].get("utilisation")
    if result["diagnosis"].get("winner_bottleneck") == "step":
        if best["is_baseline"]:
            return (
                f"The loader is not the problem: the baseline keeps the step {busy:.0%} busy, "
                "so do not convert the data or add workers."
            )
        before = baseline and baseline["metrics"].get("utilisation")
        against = f", against the baseline's {before:.0%}" if before else ""
        advice = "" if "conversion" in best else "; do not convert the data or add more workers"
        return f"Use {name}, the cheapest setting found that keeps the step {busy:.0%} busy{against}{advice}."
    if best["is_baseline"] and result["command"] == "tune":
        return f"Keep the baseline, {name}: nothing was measurably faster than its {rate_text(best)} samples/s."
    sentence = f"Use {name}: {rate_text(best)} samples/s"
    if best.get("speedup") and not best["is_baseline"]:
        sentence += f", {best['speedup']:.1f}× the baseline"
    ties = [row for row in result["leaderboard"] if row["role"] == "tie"]
    if ties:
        others = f"{len(ties)} other setting{'s' * (len(ties) > 1)}"
        sentence += f"; it ties with {others}, and is the simplest"
    return sentence + "."


def _audit_verdict(trials: list[Json]) -> str:
    audited = [trial for trial in trials if trial["status"] != "unsupported"]
    failed = dict.fromkeys(library_name(trial["library"]) for trial in audited if trial["status"] != "ok")
    if failed or not audited:
        return f"The audit failed for {', '.join(failed)}." if failed else "No library could be audited."
    return f"The audit passed for {', '.join(dict.fromkeys(library_name(trial['library']) for trial in audited))}."


def explanation(result: Json) -> list[str]:
    """Why, and what would help next."""
    found, best = result["diagnosis"], result["best"]
    if best is None or result["command"] != "tune":
        return []
    lines = [f"The baseline's bottleneck is {_stage_text(found['stages'], found['bottleneck'])}."]
    if found["hottest"] and found["bottleneck"] in ("getitem", "read"):
        lines.append("Hottest: " + ", ".join(f"{hot['function']} {hot['share']:.0%}" for hot in found["hottest"]) + ".")
    remaining = found.get("winner_bottleneck")
    if "ceiling" in found:
        share = found["share_of_ceiling"]  # of a figure measured once, so noise can take it past 1
        limit = f"{f'{share:.0%} of' if share < 1 else 'about'} its ceiling, {units.rate(found['ceiling'])} samples/s"
        lines.append(f"The winner runs at {limit}; its bottleneck is {STAGES[remaining]}. {_NEXT[remaining]}")
    else:
        lines.append(f"The winner keeps {found['cores_used']:.1f} of {result['machine']['cpus']} CPUs busy.")
    if "cores_to_feed_step" in found and remaining != "step":
        lines.append(
            f"The step is busy {best['metrics']['utilisation']:.0%} of the time. "
            f"Feeding it takes the CPU time of about {found['cores_to_feed_step']} of these cores."
        )
    return lines + _about_converting(result)


def _stage_text(stages: Json, name: str) -> str:
    total = sum(cost["wall"] for cost in stages.values())
    return f"{STAGES[name]}: {1e3 * stages[name]['wall']:.2g} of the {1e3 * total:.2g} ms that a sample takes"


def fastest_unconverted(rows: list[Json]) -> Json | None:
    """What a conversion is set against: confirmed or not, so as not to oversell it."""
    plain = [row for row in rows if "conversion_s" not in row["metrics"] and row["allowed"]]
    return max(plain, key=lambda row: row["samples_per_s"], default=None)


def _about_converting(result: Json) -> list[str]:
    rows, price = result["leaderboard"], result["best"].get("conversion")
    if not price:
        return (
            ["Do not convert the data: no format paid for itself."] if any("conversion" in row for row in rows) else []
        )
    cost = (
        f"Converting the whole dataset takes about {units.duration(price['seconds'])} and {units.size(price['bytes'])}"
    )
    epochs = price["pays_after_epochs"]
    if not price["compared"]:
        return [f"{cost}."]
    if not epochs:
        return [f"{cost}, and was not shown to pay: reading the files as they are is as fast."]
    plain = fastest_unconverted(rows)
    assert plain  # it was compared
    how = settings_text(plain["library"], plain["settings"])
    return [
        f"{cost}, and pays after {epochs} epoch{'s' * (epochs > 1)}. Without converting, the best is "
        f"{library_name(plain['library'])} ({how}) at {rate_text(plain)}."
    ]


def code_to_paste(result: Json) -> str:
    target = result["options"]["json"] or result["run_id"]
    again = ", data=your_data" if result["dataset"]["name"].startswith(references.PICKLED) else ""
    return f"import suite\ntrainer.fit(model, datamodule=suite.load({target!r}{again}))"


def dataset_text(result: Json) -> str:
    dataset = result["dataset"]
    name = "your object" if dataset["name"].startswith(references.PICKLED) else os.path.basename(dataset["name"])
    parts = ["a stream of unknown length" if dataset.get("endless") else f"{dataset['samples']:,} samples"]
    parts += [f"{dataset['classes']} classes"] if dataset["classes"] else []
    parts += [f"measured on {dataset['tuned_on']:,}"] if dataset["tuned_on"] < dataset["samples"] else []
    parts += (
        [f"recipe {os.path.basename(dataset['recipe'])}", f"{dataset['page_cache']} cache"]
        if "bytes" in dataset
        else []
    )
    options = result["options"]
    parts += [f"only {', '.join(options['classes'])}"] if options["classes"] else []
    parts += [f"{options['ranks']} ranks"] if options["ranks"] > 1 else []
    parts += [f"stored in {options['store']}"] if options["store"] else []
    return f"{name}: {', '.join(parts)}"
