"""The URNs of what a server holds. They equal the official source's."""

import hashlib
import json

from metadata_assets.core.model import urn
from metadata_assets.sources.mysql.config import MySQLConfig


class Names:
    """Makes the URNs of a server's databases, tables, columns and procedures."""

    def __init__(self, config: MySQLConfig) -> None:
        self._config = config
        self.platform = urn.platform(config.PLATFORM)
        name = config.platform_instance
        self.instance = name and urn.make("dataPlatformInstance", self.platform, urn.escape(name))

    def container(self, database: str) -> str:
        config = self._config
        instance = config.platform_instance or config.env
        key = {"database": database, "instance": instance, "platform": config.PLATFORM}
        text = json.dumps(key, separators=(",", ":"))
        return urn.make("container", hashlib.md5(text.encode(), usedforsecurity=False).hexdigest())

    def dataset(self, database: str, table: str) -> str:
        original = self._dataset_in_original_case(database, table)
        if not self._config.convert_urns_to_lowercase:
            return original
        # The instance and escapes such as %2C are lowered too.
        platform, name, env = urn.parts(original)
        return urn.make("dataset", platform, name.lower(), env)

    def column(self, database: str, table: str, column: str) -> str:
        return urn.schema_field(self.dataset(database, table), column)

    def view_query(self, database: str, view: str) -> str:
        dataset = self._dataset_in_original_case(database, view)
        return urn.make("query", f"view_{hashlib.sha256(dataset.encode()).hexdigest()}")

    def flow(self, database: str) -> str:
        name, instance = flow_name(database), self._config.platform_instance
        name = urn.escape(f"{instance}.{name}" if instance else name)
        return urn.make("dataFlow", self._config.PLATFORM, name, self._config.env)

    def job(self, database: str, procedure: str) -> str:
        return urn.make("dataJob", self.flow(database), urn.escape(procedure))

    def _dataset_in_original_case(self, database: str, table: str) -> str:
        env, instance = self._config.env, self._config.platform_instance
        return urn.dataset(self.platform, f"{database}.{table}", env, instance)


def flow_name(database: str) -> str:
    return f"{database}.stored_procedures"
