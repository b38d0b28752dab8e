from extender.core.labels import compact_labels

INDEX = "batch.kubernetes.io/job-completion-index"


def test_the_labels_of_an_indexed_pod_read_like_the_dict_that_they_came_from():
    written = {"job-name": "train", INDEX: "3"}
    labels = compact_labels(written)
    assert labels == written == dict(labels) and written == labels == compact_labels(dict(written))
    assert (labels[INDEX], labels.get("job-name"), labels.get("other"), len(labels)) == (
        "3",
        "train",
        None,
        2,
    )
    assert INDEX in labels and "other" not in labels
    assert labels != compact_labels(written | {INDEX: "4"}) and labels != {"job-name": "train"}
