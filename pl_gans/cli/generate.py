"""`pl-gans generate`."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from pl_gans.cli.from_text import TEXT_COMMANDS
from pl_gans.cli.using import choose_seed, open_model, read_latents, refuse_existing
from pl_gans.errors import InputError, require_at_least
from pl_gans.media.audio import AUDIO_SUFFIXES, UnreadableAudioError, read_audio, write_audio
from pl_gans.media.reading import Half, UnreadableImageError, read_image
from pl_gans.media.scanning import find_files, find_pictures
from pl_gans.media.writing import write_image
from pl_gans.models.shared.speech import SpeechModule

_FLAGS = {"source": "input"}


def generate(
    model: str, out: Path, source: Path | None, overwrite: bool, device: str | None, **options: Any
) -> None:
    """`options` are the flags that only some families take, with `None` for those not given."""
    module = open_model(model, device)
    given = {name: value for name, value in options.items() if value is not None}
    if module.text_method:
        if "text" not in given:
            raise InputError(f"A {module.family} model needs --text.")
        command = TEXT_COMMANDS[module.text_method]
        given |= {"source": source} if source else {}
        _check_flags(module, partial(command, module, out), given)
        command(module, out, overwrite, **given)
    elif source and module.input_method:
        _transform(module, source, out, overwrite, **given)
    elif not source and hasattr(module, "sample_batches"):
        _sample(module, out, overwrite, **given)
    elif source:
        raise InputError(f"A {module.family} model takes no --input. Did you mean `project`?")
    else:
        raise InputError(f"A {module.family} model needs --input, with a file or a folder.")


def _check_flags(module: Any, method: Callable[..., Any], options: dict[str, Any]) -> None:
    _, *parameters = inspect.signature(method).parameters.values()
    for name in options.keys() - {parameter.name for parameter in parameters}:
        raise InputError(
            f"--{_FLAGS.get(name, name)} does not apply to this use of a {module.family} model."
        )
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in options:
            raise InputError(
                f"A {module.family} model needs --{_FLAGS.get(parameter.name, parameter.name)}."
            )


def _sample(
    module: Any,
    out: Path,
    overwrite: bool,
    count: int | None = None,
    latents: Path | None = None,
    seed: int | None = None,
    **options: Any,
) -> None:
    require_at_least(1, count=count)
    given = {key: rows[:count] for key, rows in read_latents(latents).items()} if latents else {}
    count = len(given["latents"]) if given else count or 16
    seed = seed if given else choose_seed(seed)
    options |= {"seed": seed, **given}
    _check_flags(module, module.sample_batches, options)
    stem = f"seed{seed}" if latents is None else latents.stem
    paths = [out / f"{stem}-{index:05d}.png" for index in range(count)]
    refuse_existing([] if overwrite else paths)
    images = (image for batch in module.sample_batches(count, **options) for image in batch)
    for image, path in zip(images, tqdm(paths, "Generating", delay=1, leave=False)):
        write_image(image, path)
    print(f"Wrote {count} images to {out}" + ("." if seed is None else f", with seed {seed}."))


def _transform(module: Any, source: Path, out: Path, overwrite: bool, **options: Any) -> None:
    if len(options.get("to", ())) == 1:
        (options["to"],) = options["to"]
    speech = isinstance(module, SpeechModule)
    process = (_speech_processor if speech else _image_processor)(module, **options)
    jobs = _jobs(source, out, ".wav" if speech else ".png")
    refuse_existing([] if overwrite else jobs.values())
    broken = []
    for file, path in tqdm(jobs.items(), "Generating", delay=1, leave=False):
        try:
            process(file, path)
        except (UnreadableImageError, UnreadableAudioError) as error:
            broken.append(f"\n  {error}")
    print(f"Wrote {len(jobs) - len(broken)} {'recordings' if speech else 'images'} to {out}.")
    if broken:
        raise InputError(f"{len(broken)} of the inputs could not be read:{''.join(broken)}")


def _image_processor(
    module: Any, half: Half | None = None, image_size: tuple[int, int] | None = None, **options: Any
) -> Callable[[Path, Path], None]:
    method = getattr(module, module.input_method)
    _check_flags(module, method, options)

    def process(file: Path, path: Path) -> None:
        image = read_image(file, module.input_channels, image_size, "stretch", half=half)
        write_image(method(image[None], **options)[0], path)

    return process


def _speech_processor(module: Any, **options: Any) -> Callable[[Path, Path], None]:
    _check_flags(module, module.convert, options)
    if "references" in options:
        options["references"] = module.embed(options["references"])

    def process(file: Path, path: Path) -> None:
        waveform, rate = read_audio(file)
        write_audio(module.convert(waveform, rate, **options).numpy(), rate, path)

    return process


def _inputs(folder: Path, suffix: str) -> list[str]:
    if suffix == ".png":
        return [item.name for item in find_pictures(folder)]
    if not (names := find_files(folder, AUDIO_SUFFIXES)):
        raise InputError(f"There are no recordings in {folder} or its subfolders.")
    return names


def _jobs(source: Path, out: Path, suffix: str) -> dict[Path, Path]:
    """Each input's result, under the same name and subfolder."""
    if not source.exists():
        raise FileNotFoundError(f"The input {source} does not exist.")
    root = source.parent if source.is_file() else source
    names = [source.name] if source.is_file() else _inputs(source, suffix)
    if root.resolve() in out.resolve().parents:  # Earlier results are no inputs.
        names = [name for name in names if out.resolve() not in (root.resolve() / name).parents]
    results = [Path(name).with_suffix(suffix) for name in names]
    uses = Counter(str(path).casefold() for path in results)
    jobs = {
        root / name: out / (path if uses[str(path).casefold()] == 1 else name + suffix)
        for name, path in zip(names, results)
    }
    if {file.resolve() for file in jobs} & {path.resolve() for path in jobs.values()}:
        raise InputError(f"Writing to {out} would replace inputs. Choose another --out.")
    return jobs
