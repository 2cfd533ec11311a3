import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.data.duplicates import ScannedImage, deduplicate_images
from tuner.data.scan import ImageMetadata
from tuner.data.splits import assign_splits

deterministic = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def create_image(number, split, label, content=None):
    content_hash = f"{number if content is None else content:04}"
    return ScannedImage(
        f"{split}/{label}/{number}.jpg", split, label, ImageMetadata(content_hash, 9, 9)
    )


def get_split_hashes(items, pairs=(), seed=0):
    splits, _ = assign_splits(
        deduplicate_images(items, pairs, keep_near_duplicates=False).groups, seed
    )
    return {
        split: [each.metadata.content_hash for each in images] for split, images in splits.items()
    }


@st.composite
def draw_dataset(draw):
    """Draw images that include exact duplicates, and pairs of near-duplicates."""
    splits = st.sampled_from(
        ["train", "train", *draw(st.sets(st.sampled_from(["validation", "test"])))]
    )
    content = st.integers(0, 80)
    rows = draw(
        st.lists(st.tuples(splits, st.sampled_from("abc"), content), min_size=10, max_size=80)
    )
    items = [create_image(number, *row) for number, row in enumerate(rows)]
    hashes = st.sampled_from([each.metadata.content_hash for each in items])
    return items, draw(st.lists(st.tuples(hashes, hashes), max_size=10))


@deterministic
@given(draw_dataset(), st.integers(0, 9))
def test_duplicates_share_a_split_and_declared_test_split_is_kept(data, seed):
    items, pairs = data
    splits = get_split_hashes(items, pairs, seed)
    split_by_hash = {
        content_hash: split for split, hashes in splits.items() for content_hash in hashes
    }
    assert len(split_by_hash) == sum(map(len, splits.values()))
    assert all(
        split_by_hash[a] == split_by_hash[b]
        for a, b in pairs
        if a in split_by_hash and b in split_by_hash
    )
    if declared_test := {each.metadata.content_hash for each in items if each.split == "test"}:
        assert set(splits["test"]) == declared_test


@deterministic
@given(draw_dataset(), st.integers(0, 9))
def test_splits_are_independent_of_order_names_and_test_labels(data, seed):
    items, pairs = data
    rng = random.Random(seed)
    changed = [
        ScannedImage(
            str(rng.random()),
            each.split,
            rng.choice("abc") if each.split == "test" else each.label,
            each.metadata,
        )
        for each in rng.sample(items, len(items))
    ]
    assert get_split_hashes(changed, pairs[::-1], seed) == get_split_hashes(items, pairs, seed)


@deterministic
@given(st.lists(st.integers(1, 120), min_size=2, max_size=4), st.integers(0, 9))
def test_generated_splits_are_stratified(sizes, seed):
    labels = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    splits, sources = assign_splits(
        [[create_image(n, "train", label)] for n, label in enumerate(labels)], seed
    )
    assert sources == {"validation": "train", "test": "train"}
    counts = {split: Counter(each.label for each in images) for split, images in splits.items()}
    for label, size in enumerate(sizes):
        train, validation, test = (counts[split][str(label)] for split in counts)
        assert train + validation + test == size
        assert (train > 0, validation > 0, test > 0) == (True, size > 1, size > 2)
        assert abs(validation - 0.15 * size) < 1
        assert abs(test - 0.15 * size) < 1


def test_seed_determines_generated_splits():
    items = [create_image(n, "train", "ab"[n % 2]) for n in range(60)]
    assert len({tuple(get_split_hashes(items, seed=seed)["test"]) for seed in range(5)}) == 5


def test_large_validation_split_is_halved_to_generate_test():
    train = [[create_image(n, "train", "ab"[n % 2])] for n in range(40)]
    held_out = [[create_image(n, "validation", "ab"[n % 2])] for n in range(40, 240)]
    splits, sources = assign_splits(train + held_out, 0)
    assert (sources, [len(s) for s in splits.values()]) == ({"test": "validation"}, [40, 100, 100])
    splits, sources = assign_splits(train + held_out[2:], 0)
    assert (sources, [len(s) for s in splits.values()]) == ({"test": "train"}, [34, 198, 6])
