"""The steps in which the servers may differ, with the words of docs/centrifugo.md that say so.

A key is a pattern for `SCENARIO: STEP`.
"""

DECLARED = {
    "tokens: sub_refresh, expired": "A `sub_refresh` with an expired token",
    "tokens: sub_refresh, not yet valid": "A `sub_refresh` with an expired token",
    "tokens: connect, subs with expire_at": "The `expire_at` of an entry in `subs` is honoured",
    "tokens: *, bad base64": "A token with bad base64 is invalid",
    "framing: too large": "Close 1009 has a reason",
    "framing: two commands on one line": "Two commands on one line",
    "permissions: #general for ann, subscribe *": "`#general` is the personal channel",
    'api: publish *"stream:v", "data": 3*': "A publication without a `version`",
    "api: publish *closed:binary*": "A payload that is not JSON gets error 107",
    'api: history {"channel": "open:b"*': "`history` shows each event's `version`",
    'api: history *"offset": 0}, "reverse"*': "error 107 where Centrifugo has 100",
    "api: channels *open:[[]a?}*": "error 107 where Centrifugo has 100",
    'api: batch {"commands": [[]]}*': "An empty batch",
    'api: subscribe {"user": "ann", "channel": "stream:s"}*': "`subscribe` to a channel already held",
    "api: unsubscribe *never*": "`unsubscribe` sends nothing to a connection that is not",
    'api: unsubscribe {"user": "",*': "or an empty `user`",
    "api: health": "`/health` is always on",
    "recovery: historyless, empty": "A channel without history is never recoverable",
    "recovery: historyless, from *": "A channel without history is never recoverable",
    "filters: 20 levels": "A filter has at most 16 levels",
    "deltas: *, first": "always carries its epoch",
    "deltas: *, after one that was not stored": "if the previous event was not stored",
    "deltas: *, live after *recovery": "the client has just recovered",
    "deltas: with a filter": "With both a filter and deltas",
    "keys: a user from a header": "named by `user_id_http_header` hears",
}
