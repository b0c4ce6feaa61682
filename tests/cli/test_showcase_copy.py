"""DataHub's showcase, from each real database to the server."""

from tests.support.pipeline import cli, rest, write_recipe
from tests.support.showcase import MARKS, read_aspects
from tests.support.table import START, AspectTable

pytestmark = MARKS
EXCLUDED = ("datahubIngestionRunSummary", "datahubIngestionCheckpoint", "testResults")


def test_every_aspect_arrives_equal_to_its_row(database, gms, tmp_path):
    gms.use_lenient()  # The export has aspects and fields that only DataHub Cloud's model knows.
    aspects, table = read_aspects(), AspectTable(database)
    table.insert((*key, value, START) for key, value in aspects.items())
    recipe = write_recipe(tmp_path, table.source(), rest(gms), verification={"wait_seconds": 0})
    for command in ("run", "verify"):
        done = cli(command, recipe)
        assert done.returncode == 0, done.stdout + done.stderr
    assert gms.aspects == {key: value for key, value in aspects.items() if key[1] not in EXCLUDED}
