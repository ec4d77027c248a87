"""`tfrl identify`."""

import argparse
from pathlib import Path

import tfrl
from tfrl.core.figures import require_picture_path


def run(arguments: argparse.Namespace) -> None:
    """Fits a neural model, and writes it and a picture of its free run."""
    from tfrl.problems.identification.model_file import require_replaceable
    from tfrl.problems.identification.records import Columns, read_record

    first = arguments.files[0]
    model_path = arguments.model or Path(f"{first.stem}-model.json")
    plot_path = arguments.plot or model_path.with_suffix(".png")
    # All that can go wrong afterwards is checked before the fit.
    if model_path.resolve() == plot_path.resolve():
        raise ValueError(f"The model and the picture would both be {plot_path}. Give --model another name.")
    require_replaceable(model_path)
    require_picture_path(plot_path)
    columns = Columns.checked(arguments.time, arguments.inputs, arguments.outputs)
    shown = arguments.test or first
    warm_up = read_record(shown, columns).warm_up

    settings = {"states": arguments.states, "updates": arguments.updates, "seed": arguments.seed}
    model = tfrl.identify(arguments.files, **columns._asdict(), **settings)
    model.save(model_path)
    print(model)
    print(f"Model: {model_path}")
    if arguments.test:
        for name, error in model.errors(arguments.test, warm_up).items():
            print(f"RMS error of {name} on {arguments.test}: {error:.4g}")
    model.plot(shown, plot_path, warm_up)
    print(f"Plot:  {plot_path}")
