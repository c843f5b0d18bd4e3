"""Sessions, sampling and streaming."""

import copy
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import processors

import tilewright as tw
from samples import dense
from text_models import plain_bytes, write_folder

TOKENIZER = plain_bytes()
SIZE = TOKENIZER.get_vocab_size()
SCRIPT = "^é模😀 stop!"  # No byte comes twice.
ODDS = np.array([0.4, 0.3, 0.15, 0.1, 0.05])  # Of the digits, after any digit.


def ids_of(text):
    return TOKENIZER.encode(text).ids


def follows():
    """Three more logits than tokens, which are the largest but stand for nothing."""
    logits = np.full((SIZE + 3, SIZE + 3), -60.0)
    logits[:, SIZE:] = 50
    chains = [
        [*ids_of(SCRIPT), 1],
        ids_of("LL"),
        [*ids_of("A"), 3, *ids_of("B"), ids_of("ש")[0], 4],
    ]
    for chain in chains:
        logits[chain[:-1], chain[1:]] = 0
    logits[0, ids_of("B")] = 0
    logits[np.ix_(ids_of("01234"), ids_of("01234"))] = np.log(ODDS) + 4
    return logits


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return tw.LanguageModel(write_folder(tmp_path_factory.mktemp("model"), TOKENIZER, follows()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("model"), TOKENIZER, tokenizer_config={})
    return tw.LanguageModel(folder)


def test_a_long_prompt_gives_the_logits_of_one_run(model):
    ids = np.random.randint(SIZE, size=550, dtype=np.int32)
    (want,) = model.model.session().run({"tokens": ids, "wanted": np.arange(550, dtype=np.int32)})
    session = model.session()
    np.testing.assert_allclose(session.feed(ids, all_logits=True), want, atol=2e-2)
    branch = copy.copy(session)
    session.truncate(3)
    np.testing.assert_allclose(session.feed(ids[3:]), want[-1], atol=2e-2)
    branch.truncate(100)
    np.testing.assert_allclose(branch.feed([ids[100]]), want[100], atol=2e-2)
    assert (session.length, branch.tokens) == (550, ids[:101].tolist())


def test_a_refused_call_leaves_the_session_as_it_was(model):
    session = model.session()
    session.feed([5, 6])
    want = copy.copy(session).feed([7])
    for ids, words in [
        ([5] * 599, "599 tokens after 2 do not fit in the model's context of 600"),
        ([5] * 300 + [SIZE], f"there is no token {SIZE}"),
        ([], "no tokens"),
        ([1.5], "must be an integer"),
        ("text", "must be a list of integers"),
    ]:
        with pytest.raises(tw.InvalidInput, match=words):
            session.feed(ids)
    with pytest.raises(tw.InvalidInput, match="holds 2"):
        session.truncate(3)
    np.testing.assert_array_equal(session.feed([7]), want)


def test_an_interrupted_prompt_leaves_nothing_behind(tmp_path):
    model = tw.LanguageModel(write_folder(tmp_path, TOKENIZER, context=10**7))
    session = model.session()
    session.feed([5, 6])
    want = copy.copy(session).feed([7])
    endless = [5] * 10**6
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            session.feed(endless)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    np.testing.assert_array_equal(session.feed([7]), want)


def test_pieces_are_whole_characters(scripted):
    text = scripted.generate("^")
    assert list(text) == list(SCRIPT[1:])
    assert (text.finish, text.tokens) == ("end", ids_of(SCRIPT[1:]))
    assert list(scripted.generate("^", max_tokens=3)) == ["é", "\ufffd"]
    assert list(scripted.generate("^", max_tokens=0)) == []


def test_control_tokens_are_not_shown_and_the_templates_own_ends_the_text(scripted):
    assert "".join(scripted.generate("A")) == "B\ufffd"
    assert "".join(scripted.generate("A", stop="im_start")) == "B\ufffd"
    text = scripted.generate("A", stop="<|im_start|>")
    assert (list(text), text.finish) == ([], "stop")


@pytest.mark.parametrize(
    ("stop", "pieces", "finish"),
    [
        ("😀 st", ["é", "模"], "stop"),
        (["top", "stoa"], ["é", "模", "😀", " ", "s"], "stop"),
        (["op", "stop"], ["é", "模", "😀", " "], "stop"),
        (["模😀x", "p!?"], ["é", "模😀 ", "s", "t", "o", "p!"], "end"),
    ],
)
def test_a_stop_string_never_shows(scripted, stop, pieces, finish):
    text = scripted.generate("^", stop=stop)
    assert (list(text), text.finish) == (pieces, finish)


def test_the_context_bounds_the_prompt_and_the_text(scripted):
    text = scripted.generate("L" * 598)
    assert ("".join(text), text.finish) == ("LLL", "context")
    with pytest.raises(tw.InvalidInput, match="has 601 tokens, but the model's context holds 600"):
        scripted.generate("A" * 601)
    assert scripted.generate("L" * 599).reused_tokens == 598


def shares(model, **options):
    texts = (model.generate("0", seed=seed, max_tokens=500, **options) for seed in range(6))
    digits = "".join(itertools.chain(*texts))
    return np.array([digits.count(digit) for digit in "01234"]) / 3000


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, ODDS),
        ({"temperature": 0.5}, ODDS**2),
        ({"top_k": 2}, ODDS * [1, 1, 0, 0, 0]),
        ({"top_p": 0.8}, ODDS * [1, 1, 1, 0, 0]),
        ({"min_p": 0.2}, ODDS * [1, 1, 1, 1, 0]),
        ({"top_k": 3, "top_p": 0.8}, ODDS * [1, 1, 0, 0, 0]),
        ({"top_p": 0}, ODDS * [1, 0, 0, 0, 0]),
        ({"temperature": 1e-300}, ODDS * [1, 0, 0, 0, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(scripted, options, weights):
    found = shares(scripted, **options)
    np.testing.assert_allclose(found, weights / weights.sum(), atol=0.035)
    np.testing.assert_array_equal(found == 0, weights == 0)


def test_a_seed_repeats_and_no_setting_means_the_likeliest(scripted):
    def text(**options):
        return "".join(scripted.generate("0", max_tokens=60, **options))

    assert text(seed=1) == text(seed=1) != text(seed=2)
    assert text(temperature=1) != text(temperature=1)
    assert text() == "0" * 60
    assert text(repetition_penalty=10).startswith("12340")


def test_a_folder_gives_the_start_token_the_ends_and_the_sampling(tmp_path):
    tokenizer = plain_bytes()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    settings = {"do_sample": True, "top_k": 2, "eos_token_id": [1, *ids_of("!")]}
    model = tw.LanguageModel(
        write_folder(tmp_path, tokenizer, follows(), generation_config=settings)
    )
    assert model.tokenize("^") == ids_of("^")
    text = model.generate("^")
    assert ("".join(text), text.prompt_tokens) == (SCRIPT[1:-1], 2)
    assert next(model.generate("")) == "B"
    assert set("".join(model.generate("0", max_tokens=300))) == set("01")
    assert set("".join(model.generate("0", max_tokens=300, top_k=3))) == set("012")


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"top_p": 2}, {"min_p": np.nan}, {"top_k": 1.5}, {"stop": [""]}],
    ids=str,
)
def test_a_bad_option_is_named(scripted, options):
    with pytest.raises(tw.InvalidInput, match=next(iter(options))):
        scripted.generate("^", **options)


def assert_likeliest(model, prompt, tokens):
    logits = model.session().feed(prompt + tokens[:-1], all_logits=True)[len(prompt) - 1 :]
    np.testing.assert_allclose(logits[range(8), tokens], logits.max(axis=1), atol=0.05)


def test_a_longer_prompt_costs_only_its_new_tokens(model):
    first = model.generate("Once upon", max_tokens=8)
    list(first)
    assert_likeliest(model, ids_of("Once upon"), first.tokens)
    prompt = ids_of("Once upon") + first.tokens + ids_of(" a time")
    second = model.generate(prompt, max_tokens=8)
    list(second)
    assert second.reused_tokens == len("Once upon") + 7
    assert_likeliest(model, prompt, second.tokens)


def test_texts_that_take_turns_do_not_disturb_each_other(model):
    def tokens(text):
        list(text)
        return text.tokens

    prompts = [f"{number}. Chapter" for number in range(4)]
    alone = [tokens(model.generate(prompt, max_tokens=20)) for prompt in prompts]
    texts = [model.generate(prompt, max_tokens=20) for prompt in prompts]
    list(itertools.zip_longest(*texts))
    assert [text.tokens for text in texts] == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: tokens(model.generate(p, max_tokens=20)), prompts)) == alone


def test_a_saved_library_is_the_whole_model(scripted, tmp_path):
    scripted.save(tmp_path / "model.so")
    loaded = tw.LanguageModel(tmp_path / "model.so", threads=1)
    assert "".join(loaded.generate("^")) == SCRIPT[1:]
    messages = [{"role": "user", "content": "Hi"}]
    assert loaded.tokenize_chat(messages) == scripted.tokenize_chat(messages)
    with pytest.raises(tw.InvalidInput, match="compiled already"):
        tw.LanguageModel(tmp_path / "model.so", weights="int8")
    with pytest.raises(tw.InvalidModel, match="not a language model"):
        tw.LanguageModel(tw.compile(dense()))
