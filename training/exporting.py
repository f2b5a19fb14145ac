"""Puts one of the papers' probes in the place of the default one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from groundglass.engine.sites import Component, Pooling, Site
from groundglass.errors import InputError
from groundglass.probes.features import spaced_layers
from groundglass.probes.scores import Probes
from training.families import FAMILIES, fit_family
from training.rivals import PAPERS
from training.table import Table

if TYPE_CHECKING:
    from groundglass.engine.engine import Engine


@dataclass(frozen=True)
class Export:
    score: str
    family: str
    component: Component
    pooling: Pooling

    @classmethod
    def parse(cls, text: str) -> Export:
        score, _, rest = text.partition("=")
        family, _, site = rest.partition(":")
        try:
            component, pooling = site.split(".") if site else (Component.RESIDUAL, PAPERS[score][0])
            if score in PAPERS and family in FAMILIES:
                return cls(score, family, Component(component), Pooling(pooling))
        except KeyError, ValueError:
            pass
        parts: dict[str, Iterable[str]] = {
            "SCORE": PAPERS,
            "FAMILY": FAMILIES,
            "COMPONENT": Component,
            "POOLING": Pooling,
        }
        choices = " ".join(f"{name} is one of {', '.join(values)}." for name, values in parts.items())
        raise InputError(f"--probe takes SCORE=FAMILY[:COMPONENT.POOLING], not {text!r}. {choices}")

    def __str__(self) -> str:
        return f"{self.family}:{self.component}.{self.pooling}"

    def sites(self, engine: Engine) -> list[Site]:
        single = self.component is Component.HEADS and not FAMILIES[self.family].concatenates
        heads = range(engine.heads) if single else [None]
        return [
            Site(self.component, layer, self.pooling, head) for layer in spaced_layers(engine.layers) for head in heads
        ]

    def apply(self, probes: Probes, training: Table, engine: Engine) -> Probes:
        probe = fit_family(self.family, training, self.score, list(map(str, self.sites(engine))), calibrate=True)
        return replace(probes, consistency=probe) if self.score == "consistency" else replace(probes, mirage=probe)
