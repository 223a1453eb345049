"""Settings and libraries in words. Whole verdicts are tested with the studies that reach them, in `study/`."""

from suite.catalog.libraries import LIBRARIES
from suite.report import prose
from suite.values.spec import Candidate
from suite.values.trial import Trial


def test_a_library_that_ran_is_not_called_unsupported_for_one_setting():
    refused = Trial("ffcv", {"num_workers": 3}, "unsupported", "too many workers")
    assert prose.unsupported_text([refused]) == "Unsupported: ffcv (too many workers)"
    both = [refused, Trial("ffcv", {"num_workers": 2}, samples_per_s=500.0)]
    assert prose.unsupported_text(both) == "Unsupported: some settings of ffcv (too many workers)"


def test_a_knob_at_its_plain_value_is_named_only_where_the_other_side_differs():
    plain, unordered = (LIBRARIES["torch"].candidate({"num_workers": 2, "in_order": value}) for value in (True, False))
    assert "order" in prose.settings_text(unordered) and "order" not in prose.settings_text(plain)
    assert "order" in prose.settings_text(plain, against=unordered)


def test_the_knobs_of_a_plug_in_that_is_not_installed_are_still_shown():
    text = prose.settings_text(Candidate("theirs.py:Loader", {"pages": 7, "num_workers": 2}))
    assert text.startswith("workers 2") and "pages" in text and "7" in text
