import pytest

from cortalign.linguistics import part_of_speech


@pytest.fixture(scope="session")
def tagger():
    try:
        part_of_speech(["word"])
    except LookupError:
        pytest.skip("needs NLTK's tagger data")
