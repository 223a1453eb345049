"""The user's source is believed only while it is what runs."""

import linecache
import runpy

from suite.system import source


def test_a_definition_is_found_until_its_file_is_edited(tmp_path):
    (file := tmp_path / "data.py").write_text("class Rows:\n    def get(self, i):\n        return self.x[i]\n")
    function = runpy.run_path(str(file))["Rows"].get
    assert source.definition_of(function).lineno == 2
    file.write_text(file.read_text().replace("self.x", "self.y")), linecache.clearcache()
    assert source.definition_of(function) is None
