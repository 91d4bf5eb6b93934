import re

from widerank_core.store.store import Store


def test_the_report_says_whether_a_version_is_better_and_for_whom(shared_store):
    first, second = (
        re.sub(r"(<.*?>|\s)+", " ", (shared_store / f"{n}/report.html").read_text()) for n in (1, 2)
    )
    manifest = Store(shared_store).manifest(2)
    assert "version 1" in first and "with no live version" in first and "Against version" not in first
    assert "version 2" in second and "against version 1, which was live" in second
    assert ("Refused by the gate" in second) == bool(manifest.verdict.refusals)
    assert (
        f"NDCG {manifest.verdict.metrics['ndcg']:.4f} {manifest.verdict.live_metrics['ndcg']:.4f}" in second
    )
    assert f"the base rate alone gives {1 - manifest.metrics['click_rate']:.4f}" in second
    counts = re.findall(r"(?:Returning|New) users \(user_id\) ([\d,]+)", second)
    assert (len(counts), sum(int(count.replace(",", "")) for count in counts)) == (
        2,
        manifest.metrics["rows"],
    )
