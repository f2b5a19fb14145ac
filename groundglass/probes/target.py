"""What a probe is trained for. Under any other target, its features would mean something else."""

import hashlib
import json
from typing import TYPE_CHECKING

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from groundglass.prompts import Question

if TYPE_CHECKING:
    from groundglass.engine.engine import Engine


class Target(BaseModel, frozen=True):
    model: str
    revision: str | None
    weights_sha256: str
    preprocessing: dict[str, JsonValue]
    prompts: dict[str, str]

    @classmethod
    def of(cls, engine: Engine) -> Target:
        show = engine.template.show
        return cls(
            model=engine.checkpoint.name,
            revision=engine.checkpoint.revision,
            weights_sha256=engine.checkpoint.weights_sha256,
            preprocessing=to_jsonable_python(engine.family.preprocessing()),
            prompts={
                "short": show(Question("{question}").prompt),
                "choice": show(Question("{question}", ("{first}", "{second}")).prompt),
                "blind": show("{question}", with_image=False),
            },
        )

    @property
    def essentials(self) -> dict[str, JsonValue]:
        """All but the names that the weights go by."""
        return self.model_dump(exclude={"model", "revision"})

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.essentials, sort_keys=True).encode()).hexdigest()[:16]

    def differences(self, running: Target) -> list[str]:
        """In words; none if a probe trained for this target may score `running`."""
        if self.weights_sha256 != running.weights_sha256:
            return [
                f"the model is {running.model} (weights {running.weights_sha256[:12]}), "
                f"not {self.model} (weights {self.weights_sha256[:12]})"
            ]
        return [
            f"{kind} '{name}' is {theirs.get(name)!r}, not {mine.get(name)!r}"
            for kind, mine, theirs in (
                ("preprocessing", self.preprocessing, running.preprocessing),
                ("prompt", self.prompts, running.prompts),
            )
            for name in sorted({*mine, *theirs})
            if mine.get(name) != theirs.get(name)
        ]
