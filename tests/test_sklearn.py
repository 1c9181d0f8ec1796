import numpy as np
import pandas as pd
import pytest
from conftest import stripes
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lapdae import LapdaeError
from lapdae.sklearn import Embedder


def test_a_pipeline_is_cloned_and_searched(small):
    x, y = stripes(40)
    pipeline = make_pipeline(Embedder(recipe=small["stack"]), StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"embedder__layer": [None, "stage1"]}, cv=2, error_score="raise").fit(x, y)
    assert search.score(*stripes(20, seed=1)) == 1


def test_a_given_model_is_used_as_it_is(model, model_file):
    x = stripes(5, seed=2)[0]
    for given in (model, model_file):
        embedder = clone(Embedder(given))
        with pytest.raises(NotFittedError):
            embedder.transform(x)
        assert np.array_equal(embedder.fit_transform(x), model.embed(x))


def test_data_frames_go_in_and_come_out(small):
    frame = pd.DataFrame(stripes(12, (40,), 1)[0][..., 0], index=range(100, 112))
    rows = Embedder(recipe=small["stack"], layer="stage2").set_output(transform="pandas").fit_transform(frame)
    assert (rows.shape, rows.columns[0], rows.index[0]) == ((12, 192), "embedder0", 100)


def test_an_unusable_item_stops_it_rather_than_shift_the_rows(model):
    x = stripes(3)[0]
    with pytest.raises(LapdaeError, match="item 1 is not an array"):
        Embedder(model).fit_transform([x[0], "text", x[2]])
