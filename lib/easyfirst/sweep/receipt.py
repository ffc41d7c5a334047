"""What a finished sweep left, so that the next can tell whether there is anything to do."""

import json

from easyfirst.files import digest, file_hash, read_json, write
from easyfirst.store.outputs import Written
from easyfirst.study import Study


class Receipt:
    def __init__(self, study: Study, run: str) -> None:
        self._study, self._path = study, study.store.folder / "finished.json"
        self._run = digest(run, study.settings.model_dump(exclude={"hardware", "slurm"}))

    def _outputs(self) -> str:
        out, held = self._study.out, Written.read(self._study.out)
        names = held.files if held else []
        files = [*(out / name for name in names), *self._study.ledger.folder.glob("*.json")]
        return digest({str(p.relative_to(out)): file_hash(p) for p in files if p.is_file()})

    def _stored(self) -> set[str]:
        return {path.name for path in self._study.store.files()}

    def summary(self) -> dict[str, str] | None:
        """What this same run printed, if all that it left is still as it was."""
        found = read_json(self._path) or {}
        if (found.get("run"), found.get("outputs")) != (self._run, self._outputs()):
            return None
        return found["summary"] if set(found["stored"]) <= self._stored() else None

    def save(self, summary: dict[str, str]) -> None:
        facts = {"run": self._run, "outputs": self._outputs(), "stored": sorted(self._stored())}
        write(self._path, json.dumps(facts | {"summary": summary}))
