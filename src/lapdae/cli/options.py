"""The application, and the options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import lapdae

app = App(
    name="lapdae",
    help="Learn features from your own unlabelled data in minutes, then put them to work.",
    help_format="plaintext",  # rendering Markdown would take a third of the time of --help
    version=lapdae.__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

Flag = Annotated[bool, Parameter(show_default=False)]
Json = Annotated[Flag, Parameter(help="Print one JSON object on standard output.")]
Force = Annotated[Flag, Parameter(help="Replace the output if it exists.")]
Resume = Annotated[Flag, Parameter(help="Go on from the checkpoint beside --out, if there is one.")]
Tensorboard = Annotated[Path | None, Parameter(help="A folder for TensorBoard's events, beside the usual log.")]
Axes = Annotated[str | None, Parameter(help="An array's axes, such as NHWC or NCT, where its shape leaves doubt.")]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
ModelFile = Annotated[Path, Parameter(help="A model file.")]
Data = Annotated[str, Parameter(help="A folder, a file, a table, a .npy or .npz array, or a set such as mnist:train.")]
Test = Annotated[str | None, Parameter(help="Labelled data to score on. Without it, part of TRAIN is held out.")]
Labels = Annotated[int | None, Parameter(help="Train on this many labelled items in all, balanced over classes.")]
Tile = Annotated[
    int | None, Parameter(help="Cut items into tiles of this many pixels, steps or frames; 0 keeps them whole.")
]
