from tests.support.servers import ROOT

INSIDE = ROOT / "tests/guest/inside"
# .ci/install-guests makes these.
GUESTS = {name: str(ROOT / ".tools/guests" / name / "bin/python") for name in ("gym21", "gym26", "oldest")}
