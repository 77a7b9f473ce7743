"""Streams an agent's text, and then shows what each sub-agent said: python examples/stream.py AGENT TEXT"""

import sys

from baton_gateway import Baton, BatonError

try:
    with Baton() as baton, baton.stream(sys.argv[1], sys.argv[2]) as stream:
        for text in stream.text():
            print(text, end="", flush=True)
except BatonError as error:
    sys.exit(str(error))

print()
for lane in [*stream.view.lanes.values(), stream.view.main]:
    for tool in lane.tools.values():
        print(f"[{lane.name} called {tool.call.name}]")
    print(f"[{lane.name}] {lane.text}" if lane.id else f"[{lane.state}]")
