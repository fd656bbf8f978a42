"""Opens checkpoints and exports."""

import re
from typing import Any, overload

from torch import nn

from pl_gans.core.module import GANModule
from pl_gans.core.options import constructor_roles
from pl_gans.core.weights import check_fit
from pl_gans.errors import InputError, is_system_error
from pl_gans.files import PathLike
from pl_gans.layers import shapes_only
from pl_gans.models.registry import built_in, family_class
from pl_gans.runs.job import same_class
from pl_gans.runs.saved import SavedModel, read_model

# An export has no discriminator to show that the one which its options describe is genuine.
MOST_UNSAVED_PARAMETERS = 10**9


@overload
def load(source: PathLike, cls: None = None, **options: Any) -> GANModule: ...
@overload
def load[Module: GANModule](source: PathLike, cls: type[Module], **options: Any) -> Module: ...
def load(source: PathLike, cls: type[GANModule] | None = None, **options: Any) -> GANModule:
    """Open a trained model, on the CPU and in eval mode. No code in the file is ever run.

    To fine-tune, pass the result to a new `Trainer.fit`: it starts at step 0, with new optimizers
    and, from an export, a new discriminator.

    Args:
        source: A checkpoint, a run's folder, an exported folder, or `hf://user/name` for an export
            on the Hugging Face hub.
        cls: The class to build. A file that your own class wrote needs it, unless that class is
            registered. It also gives the result its type.
        options: Constructor arguments to change, such as `freeze_discriminator=2`.
    """
    saved = read_model(source)
    kind = saved_class(saved, cls)
    if not any(isinstance(value, nn.Module) for value in options.values()):
        check_before_building(saved, kind)
    model = _construct(kind, saved, options)
    load_weights(model, saved)
    return model.eval()


def saved_class(saved: SavedModel, cls: type[GANModule] | None = None) -> type[GANModule]:
    """`cls`, or the registered class that wrote the file. The name in a file is never imported."""
    if cls:
        if not (isinstance(cls, type) and issubclass(cls, GANModule)):
            raise InputError(f"cls must be a subclass of GANModule, not {cls!r}.")
        if cls.family != saved.family:
            raise InputError(
                f"These weights belong to a {saved.family} model, not to {cls.family}."
            )
        return cls
    kind, writer = family_class(saved.family), str(saved.header.get("class") or "")
    if kind and same_class(writer, kind.class_name()):
        package = kind.__module__.partition(".")[0]
        if writer.partition(".")[0] in ("", package) or saved.family not in built_in():
            return kind
    raise InputError(
        f"{saved.path} was written by {writer or 'a class'} of the family {saved.family!r}, which "
        "is not registered, and a file never imports code. Name the class: pl_gans.load(path, "
        f"cls=...), or --class {writer or 'module.Name'} on the command line."
    )


def check_before_building(saved: SavedModel, kind: type[GANModule]) -> None:
    """Refuse options that disagree with the weights, by a trial that takes no memory."""
    if saved.header.get("own_networks"):
        return
    try:
        with shapes_only():
            model = _construct(kind, saved, {})
            check_fit(model, saved.header, saved.options, saved.state, saved.exported)
    except Exception as error:  # A forged file can break a constructor in any way.
        if is_system_error(error):
            raise
        # A user's class may need more arguments, or real tensors. Building it will tell.
        if isinstance(error, InputError) or kind is family_class(saved.family):
            reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            raise InputError(f"{saved.path} cannot be opened. {reason}") from error
        return
    unsaved = sum(part.numel() for key, part in model.named_parameters() if key not in saved.state)
    if unsaved > MOST_UNSAVED_PARAMETERS:
        raise InputError(
            f"{saved.path} describes {unsaved:,} parameters that it does not hold. The limit is "
            f"{MOST_UNSAVED_PARAMETERS:,}."
        )


def _construct[Module: GANModule](
    kind: type[Module], saved: SavedModel, changes: dict[str, Any]
) -> Module:
    known = constructor_roles(kind)
    options = {key: value for key, value in saved.options.items() if key in known}
    while True:
        try:
            return kind(**options | changes)
        except TypeError as error:
            # A subclass that fixes one of its parent's options has saved that one too.
            twice = re.search(r"multiple values for (?:keyword )?argument '(\w+)'", str(error))
            if not twice or twice[1] not in options:
                raise
            del options[twice[1]]


def load_weights(model: GANModule, saved: SavedModel) -> None:
    """Fill `model`, strictly. It may differ from the saved one in all but its fixed options."""
    try:
        check_fit(model, saved.header, saved.options, saved.state, saved.exported)
        model.load_networks(saved.state, saved.exported)
    except (RuntimeError, KeyError, AttributeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"The saved weights do not fit the saved options: {reason}") from error
    model.data_settings.update(saved.data)
    model.preset, model.origin = model.preset or saved.header.get("preset"), saved.as_source()
