"""One entry in the list of a recipe's clusters, whether the recipe, Kubernetes or YARN gave it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from metadata_assets.sources.flink.config import ENDED_STATES, STOPPED


@dataclass(frozen=True)
class Deployment:
    """A cluster, or one job that Kubernetes keeps on a session cluster."""

    id: str
    """Unique in the list, and shown in messages."""
    url: str | None
    """Its JobManager, or None where there is none to call."""
    scope: str = ""
    """Sets its flows apart from their namesakes. It stays the same across redeployments."""
    name: str | None = None
    namespace: str | None = None
    is_session: bool = True
    """Whether its jobs come and go. Otherwise they last as long as it is listed."""
    state: str | None = None
    """What Kubernetes or YARN says of it, unless that is "running"."""
    ended_at: int = -1
    error: str = ""
    """Why it has failed."""
    refusal: str = ""
    """Why it has no `url`, where that is a fault."""
    job_id: str | None = None
    """Set for a session job. It is empty until the job is submitted."""
    job_name: str | None = None
    find_sql: Callable[[], tuple[str, ...]] | None = field(default=None, repr=False)
    """Gives its job's SQL, without credentials. It may call Kubernetes, and raise an Error."""

    @property
    def is_session_job(self) -> bool:
        return self.job_id is not None

    @property
    def has_ended(self) -> bool:
        return self.state in (*ENDED_STATES, STOPPED)

    @property
    def should_answer(self) -> bool:
        """The operator leaves a failed job's JobManager up, so its silence is worth telling."""
        return not self.has_ended or self.state == "FAILED"

    def key_of(self, job_name: str) -> str:
        """Names a job's flow. The operator names a job after its resource, which is said once."""
        if not self.scope:
            return job_name
        return self.scope if job_name == self.name else f"{self.scope}.{job_name}"

    def state_of(self, job_state: str) -> str:
        """To Flink, a job that was suspended with a savepoint has finished."""
        was_stopped = self.state == STOPPED and job_state in ("FINISHED", "CANCELED")
        return STOPPED if was_stopped else job_state
