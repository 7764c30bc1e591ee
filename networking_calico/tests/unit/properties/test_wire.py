import base64
import json

from hypothesis import given
from hypothesis import strategies as st

from networking_calico.etcd import wire

texts = st.text() | st.sampled_from(["%b", "%", '"', "\\"])


@given(st.lists(st.tuples(texts, st.binary() | texts.map(str.encode))))
def test_each_key_and_value_reaches_its_own_place_in_a_request(writes):
    request = {
        "compare": [wire.holds(key, value) for key, value in writes],
        "success": [wire.put(key, value) for key, value in reversed(writes)],
    }

    def unpacked(each):
        return base64.b64decode(each["key"]).decode(), base64.b64decode(each["value"])

    sent = json.loads(wire.body_of(request))

    assert [unpacked(each) for each in sent["compare"]] == writes
    assert [unpacked(each["request_put"]) for each in sent["success"]] == writes[::-1]
