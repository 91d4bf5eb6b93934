"""What a column's name suggests."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ID = _words("id ids uid uuid guid key code sku asin isbn ean upc zip zipcode postcode postal hash")
KIND = _words(
    "type kind category cat class group segment status region channel country city os device browser gender"
)
QUANTITY = _words(
    "age year years price cost amount count counts num n total sum mean avg length duration size weight "
    "height width distance score rating rate ratio days hours minutes seconds months gain loss income "
    "salary views clicks visits purchases orders sessions stock quantity qty cnt budget revenue runtime "
    "popularity votes likes followers fans reviews spend balance"
)
TIME = _words("time timestamp ts date datetime day hour at epoch dt")
USER = _words("user customer visitor shopper member account client viewer uid")
ITEM = _words(
    "item product movie sku ad article video content listing track song book offer creative asin job"
)
OF_AN_ITEM = ITEM | _words("price brand genre genres tags title banner campaign advertiser seller author")
OF_A_REQUEST = USER | _words(
    "site device browser os platform session query country city geo ip page referrer context age gender sex "
    "history hour weekday daytime weather location zip app"
)
OF_A_PAIR = _words("similarity affinity score distance match")
POSITION = _words(
    "position pos rank slot display displayed show shown list result serp feed page impression imp "
    "exposure in on index idx"
)
TEXT = _words("query title name text description keywords headline search summary subject caption")
IMPRESSIONS = _words("impressions impression imps imp views shows shown displays exposures trials pv count n")
CLICKS = _words("clicks click clk conversions successes")
_ROW_WEIGHT = _words("weight weights wt w count cnt freq frequency n")
_OF_A_ROW = _words("row rows sample sampling instance example importance")
_CLICK = _words("click clicked clk tap tapped")
_OUTCOME = _CLICK | _words(
    "purchase purchased buy bought conversion converted order ordered cart checkout install installed like "
    "liked follow share shared comment forward favorite favourite collect dwell watch watched play played "
    "revenue booking booked view viewed read scroll stay enter hate dislike skip skipped finish finished "
    "complete completed download downloaded save saved wishlist apply applied"
)
_BESIDE_AN_OUTCOME = _words(
    "is has was did label flag bool add added to time ms sec secs seconds value amount long valid effective "
    "profile ratio percent percentage depth"
)
_REQUEST = _words("request req ranking impression imp search srch slate qid")
_MODEL_OUTPUT = _words("propensity probability prediction predicted pctr")
_NEGATIVE = _words("no not non n f none neg negative bad down skip skipped ignored rejected view impression")


def words_of(name: str) -> list[str]:
    """`userID`, `User ID` and `user_id` all give user and id."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def suggests(name: str, hint: frozenset[str]) -> bool:
    return any(word in hint for word in words_of(name))


def denies(label: str, other: str) -> bool:
    """Whether one of a label's two values reads as the negative one."""
    negations = (prefix + other.casefold() for prefix in ("dis", "un", "no", "non", "not"))
    return label == "-1" or suggests(label, _NEGATIVE) or label.casefold() in negations


def names_an_id(name: str) -> bool:
    *_, last = words_of(name) or [""]
    return last in ID or (last.endswith("id") and last[:-2] in USER | ITEM)


def names_a_model_output(name: str) -> bool:
    own = words_of(name) in (
        ["logged", "score"],
        ["model", "version"],
        ["candidate", "id"],
        ["event", "value"],
        ["shuffled"],
    )
    return own or _only(name, _MODEL_OUTPUT, _words("score true click ctr model logged logging action p"))


def names_an_outcome(name: str) -> bool:
    """Such as `purchase` or `is_like`, but not `past_purchases`."""
    return _only(name, _OUTCOME, _BESIDE_AN_OUTCOME)


def names_the_click(name: str) -> bool:
    return _only(name, _CLICK, _words("is has was did label flag bool"))


def names_a_request(name: str) -> bool:
    return _only(name, _REQUEST, ID) and (names_an_id(name) or words_of(name) in (["request"], ["qid"]))


def names_a_weight(name: str) -> bool:
    return _only(name, _ROW_WEIGHT, _OF_A_ROW)


def names_a_row_weight(name: str) -> bool:
    return names_a_weight(name) and suggests(name, _OF_A_ROW)


def _only(name: str, hint: frozenset[str], beside: frozenset[str]) -> bool:
    return suggests(name, hint) and set(words_of(name)) <= hint | beside


def names_the_id_of(name: str, things: frozenset[str]) -> bool:
    """Such as `item`, `product_id` or `movieid`, but not `item_category`."""
    words = [word[:-2] if word.endswith("id") and word[:-2] in things else word for word in words_of(name)]
    return any(word in things for word in words) and all(word in things or word in ID for word in words)
