"""Columns of text: their n-grams, and a frozen sentence encoder."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from lightning_tpauc import Run, train
from lightning_tpauc._privacy import hashed
from lightning_tpauc.data import LongTailDataModule, Table
from lightning_tpauc.data.inputs._encoded import Vocabulary
from lightning_tpauc.models._encoders import FrozenEncoder
from lightning_tpauc.run import _parser
from tests.support import hub
from tests.support.files import abstracts
from tests.support.program import QUIET, run, words

PAPERS = QUIET | {"data.source.path": "papers.csv", "data.source.label": "y", "data.positive_classes": [1], "folds": 2}
PAPERS |= {"data.source.text": ["title", "abstract"], "data.encoder": None}


@pytest.fixture(autouse=True)
def papers():
    abstracts().to_csv("papers.csv", index=False)


def test_terms_are_weighed_as_scikit_learn_weighs_them():
    texts, new = abstracts().abstract.dropna().tolist(), ["A NUDGE, a nudge: unheard of", ""]
    peer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\w+").fit(texts)
    vocabulary = Vocabulary.of(texts)
    numbers, weights = vocabulary.features(new).chunk(2, 1)
    ours = torch.zeros(2, len(vocabulary.rarities)).scatter_add(1, numbers.long(), weights)
    columns = {hashed(term, vocabulary.buckets): column for term, column in peer.vocabulary_.items()}
    order = [columns[each] for each in vocabulary.hashes.tolist()]
    assert len(order) == len(peer.vocabulary_) and np.allclose(ours, peer.transform(new).toarray()[:, order], atol=1e-6)


def test_a_sentence_is_the_mean_of_its_first_tokens_whatever_its_batch():
    import transformers

    encoder = FrozenEncoder.of_texts(hub.text_model()).build()
    tokens = transformers.AutoTokenizer.from_pretrained("language")("a nudge", return_tensors="pt")
    mean = transformers.AutoModel.from_pretrained("language")(**tokens).last_hidden_state.mean(1)[0]
    short, _, long, cut = encoder(["a nudge", "", "the mice " * 10**5, "the mice " * 31])
    torch.testing.assert_close([short, long], [mean / mean.norm(), cut], atol=1e-5, rtol=0)


def test_the_blend_of_both_scores_offline_and_says_why_it_cannot_be_exported():
    trained = train("text", PAPERS | {"data.encoder": hub.text_model(), "then_test": True})
    assert list(trained.members.index) == ["ngrams", "linear"] and (trained.members.weight > 0.2).all()
    before = trained.predict("papers.csv").score
    shutil.rmtree("language")
    loaded, frame = Run.load(trained.folder), abstracts()
    assert np.allclose(loaded.predict(frame[["abstract", "title"]]).score, before, atol=1e-5)
    assert np.allclose(loaded.predict([f"{frame.title[1]}\r\n{frame.abstract[1]}"]).score, before[1], atol=1e-4)
    assert loaded.predict(frame[:0]).empty
    frame.drop(columns="y")[:9].assign(abstract=None).to_csv("new.csv", index=False)
    run("predict", "--ckpt_path", trained.folder, "--data.source.path", "new.csv", "--out", "scores.csv")
    assert np.allclose(pd.read_csv("scores.csv").score, loaded.predict(frame.title[:9]).score, atol=1e-4)
    with pytest.raises(ValueError, match=r"Serve it with `Run.load"):
        loaded.export("text.pt2")


def test_without_the_extra_the_ngrams_work_alone(monkeypatch):
    monkeypatch.setattr(_parser, "has_library", lambda name: False)
    with pytest.warns(UserWarning, match="n-grams alone.*extra `text`"):
        trained = train("text", {name: value for name, value in PAPERS.items() if name != "data.encoder"})
    assert list(trained.members.index) == ["ngrams"] and trained.evaluations["oof"].auc.value > 0.75


@pytest.mark.parametrize(
    ("common", "telling", "between"),
    [
        ("患者研究结果方法分析", "肿瘤", ""),
        (["रोगी", "अध्ययन", "परिणाम", "किताब"], "कातिब", " "),
        (["für", "Größe", "und"], "GRÜN", " "),
    ],
)
def test_long_and_foreign_texts(common, telling, between):
    random, target = np.random.default_rng(0), np.arange(120) % 3 == 0
    texts = [between.join([*random.choice(list(common), 30), *[telling] * int(is_one)]) for is_one in target]
    texts[0] = between.join([texts[1]] * 5000 + [telling] * 5000)
    pd.DataFrame({"title": "", "abstract": texts, "y": 1 * target}).to_csv("papers.csv", index=False)
    scores = train("text", PAPERS).predict(["", between.join(common), between.join([*common, telling.lower()])]).score
    assert scores[2] > scores[:2].max() + 1


def test_other_columns_labels_and_members_stand_beside_the_text():
    frame = abstracts(300).assign(year=np.arange(300) % 20)
    frame = frame.assign(y=frame.y * (frame.year > 9), recent=1 * (frame.year > 14))
    options = {"data.source.path": frame, "data.source.label": ["y", "recent"], "model.max_fpr": 0.5}
    options["data.source.as_features"] = ["year"]
    trained = train("blend", PAPERS | options | {"members": ["network", "trees", "ngrams"]})
    weights = trained.members
    assert weights.weight_y[["trees", "ngrams"]].min() > 0.2 and weights.weight_recent["trees"] > 0.2
    assert Run.load(trained.folder).evaluate(frame, frame[["y", "recent"]]).tpauc > 0.75


def test_texts_that_differ_only_in_case_spacing_or_punctuation_stay_in_one_split(capsys):
    frame = abstracts().dropna()  # a title of one word agrees with others by chance
    shouted = frame.assign(abstract=frame.abstract.str.upper().str.replace(" ", ",  "))
    pd.concat([frame, shouted]).to_csv("papers.csv", index=False)
    oof = pd.read_csv(train("text", PAPERS).folder / "oof.csv")
    pairs = oof.groupby(oof.id % len(frame)).fold.agg(["nunique", "size"])
    assert pairs.drop_duplicates().to_numpy().tolist() == [[1, 2]]
    run("describe", "--config=text", *words(PAPERS | {"data.encoder": "hf/absent"}))
    assert "Text: title, abstract" in capsys.readouterr().out


def test_line_breaks_commas_and_numbers_in_a_quoted_text_stay_text():
    frame = abstracts()
    frame.loc[1, "abstract"] = 'Doses of 5, 10, 20, 40 mg.\r\nIt said "no", in 1,000 mice.'
    frame.to_csv("papers.csv", index=False)
    table = LongTailDataModule(Table("papers.csv", "y", exclude=["title"], text="abstract"), [1]).fitted_table()
    assert table.texts[:2] == ["", 'Doses of 5, 10, 20, 40 mg. It said "no", in 1,000 mice.']


def test_sentences_are_categories_only_if_they_repeat():
    frame = abstracts()
    with pytest.raises(ValueError, match="list it under `text`"):
        LongTailDataModule(Table(frame, "y"), [1]).input_shape  # noqa: B018
    for sentences in (frame.abstract[1:9].tolist(), ["患者的研究结果显示肿瘤", "这种方法的分析没有结果"]):
        repeated = frame.assign(abstract=np.resize(sentences, 200))
        assert LongTailDataModule(Table(repeated, "y"), [1]).input_shape
        with pytest.raises(ValueError, match="'abstract' holds sentences"):
            partly = repeated.abstract.mask(frame.index < 60, repeated.abstract + frame.index.astype(str))
            LongTailDataModule(Table(repeated.assign(abstract=partly), "y"), [1]).input_shape  # noqa: B018


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("text", {"data.source.text": None}, "Name its columns"),
        ("text", {"data.source.text": ["abstract", "y"]}, "has another role too"),
        ("text", {"data.encoder": "timm/resnet18"}, "cannot read text"),
        ("additive", {}, "Nothing reads the `text`"),
    ],
)
def test_text_that_would_go_unread_is_refused(preset, changes, message):
    with pytest.raises(ValueError, match=message):
        train(preset, PAPERS | changes)


def test_new_data_without_any_text_gets_a_warning():
    options = {"data.source.path": abstracts()[["title", "y"]], "data.source.label": "y", "data.source.text": ["title"]}
    trained = train("text", options | {"data.positive_classes": [1], "data.encoder": None, "folds": 2})
    with pytest.warns(UserWarning, match="100.0% are empty"):
        trained.predict([""] * 10)


@pytest.mark.parametrize("kind", ["cls", "max", "lasttoken", "dense", "prompt"])
def test_a_sentence_encoder_gives_the_features_of_its_library(kind):
    from sentence_transformers import SentenceTransformer

    texts = ["a nudge", "the mice of the study " * 9, "heart dose"]
    encoder = FrozenEncoder.of_texts(hub.sentence_model(kind))
    expected = SentenceTransformer("sentences", device="cpu").encode(texts, normalize_embeddings=True)
    shutil.rmtree("sentences")
    np.testing.assert_allclose(encoder.build()(texts), expected, atol=1e-5)
