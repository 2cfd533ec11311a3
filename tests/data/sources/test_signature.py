import subprocess
import sys

IMPORT_SCRIPT = """
import sys
before = set(sys.modules)
import tuner.data.sources.stat_fingerprint
packages = {name.partition(".")[0] for name in sys.modules.keys() - before}
print(*sorted(packages - sys.stdlib_module_names))
"""


def test_signature_imports_no_third_party_package():
    output = subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT], text=True)
    assert output.split() == ["results", "tuner"]
