"""Where a recipe's last run began, or why it could not.

Its report cannot tell. That is stored by the source and the target, which only a loaded recipe
names, and a relative path names another one in each working directory.
"""

from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

from metadata_assets.core.config.documents import STANDARD_INPUT
from metadata_assets.core.errors import Error, describe
from metadata_assets.engine.context import RunContext, opened
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.finder import Given, only_member
from metadata_assets.recipe.loader import Pipeline, load
from metadata_assets.recipe.members import Member
from metadata_assets.state.notes import FAILED_START, WORKING_DIRECTORY, StoredNotes
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore


def load_for_run(recipe: RecipeAddress | Member) -> Pipeline:
    """Notes an error, since the recipe may load for `status`: with other variables, or later."""
    member = recipe if isinstance(recipe, Member) else only_member(recipe)
    try:
        return load(member)
    except Exception as error:
        if not member.error and member.path != STANDARD_INPUT:
            with suppress(Error), StateStore() as store:
                note = FAILED_START.of(str(member.path.resolve()))
                StoredNotes(store, member.name).write(note, describe(error))
        raise


def note_begun(run: RunContext) -> None:
    if (path := run.pipeline.path) != STANDARD_INPUT and not run.pipeline.options.preview:
        for notes in _notes_by_either_name(run):
            notes.remove(FAILED_START.of(str(path)))
        with suppress(FileNotFoundError):  # Someone has deleted the directory.
            run.state.notes.write(WORKING_DIRECTORY.of(str(path)), str(Path.cwd()))


def failure(run: RunContext) -> str | None:
    note = FAILED_START.of(str(run.pipeline.path))
    return next(filter(None, (notes.read(note) for notes in _notes_by_either_name(run))), None)


def _notes_by_either_name(run: RunContext) -> list[StoredNotes]:
    """A run that lacks a variable of the pipeline's name knows that name only as it is written."""
    name = run.pipeline.name
    written = str(run.pipeline.redacted.get("pipeline_name") or name)
    return [StoredNotes(run.state.store, it) for it in dict.fromkeys([name, written])]


@contextmanager
def where_it_ran(run: RunContext) -> Iterator[RunContext]:
    """Goes to the working directory of the last run, if the recipe has never run from this one.

    That changes the whole process, so it is only for commands.
    """
    directory = run.state.notes.read(WORKING_DIRECTORY.of(str(run.pipeline.path)))
    if not directory or not Path(directory).is_dir() or run.state.runs.latest(1):
        yield run
        return
    with chdir(directory):
        pipeline = load(run.pipeline.address)
        there = RunContext(pipeline, PipelineState(run.state.store, pipeline.name, pipeline.scope))
        try:
            yield there
        finally:
            there.release()


@contextmanager
def opened_where_it_ran(recipe: Given | Pipeline) -> Iterator[RunContext]:
    with opened(recipe) as here, where_it_ran(here) as run:
        yield run
