"""What `ancinet models` says is true."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import ancinet
from ancinet.codecs.model_file import CODEBOOKS
from ancinet.pretrained import shipped_models
from ancinet.pretrained.catalogue import CATALOGUE, CNR_DB

SHARE_OF_USERS = 0.05  # of those behind a listed score


def test_every_model_is_listed_within_100_columns(run):
    lines = run("models").splitlines()
    assert max(map(len, lines)) <= 100
    assert [line.split()[0] for line in lines[2 : 2 + len(CATALOGUE)]] == [listing.model for listing in CATALOGUE]
    assert {listing.model for listing in CATALOGUE} == {*shipped_models(), *CODEBOOKS}


def test_listing_them_loads_neither_pytorch_nor_numba():
    command = [sys.executable, "-X", "importtime", "-m", "ancinet", "models"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "numba"}


@pytest.mark.parametrize("listing", CATALOGUE, ids=lambda listing: f"{listing.model} on {listing.trial.label}")
def test_a_listed_score_lies_within_the_interval_of_a_smaller_trial(listing):
    if listing.trial.data == "uma" and find_spec("sionna") is None:
        pytest.skip("the 3gpp extra is not installed")
    options = listing.trial._asdict()
    del options["label"]
    options["samples"] = round(SHARE_OF_USERS * listing.trial.samples)

    scores = ancinet.evaluate(listing.model, cnr=CNR_DB, bits=listing.bits, **options)
    (score,) = (score for score in scores if score.model == listing.model)

    assert (score.bits, score.codeword_size) == (listing.bits, listing.floats)
    if listing.trial.rank:
        assert score.sgcs_low < listing.score < score.sgcs_high
    else:
        assert score.nmse_low_db < listing.score < score.nmse_high_db
