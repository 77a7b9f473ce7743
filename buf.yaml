version: v2
modules:
  - path: proto
lint:
  use: [STANDARD, COMMENTS]
  # Methods return resources, as Google's API Improvement Proposals ask, rather than one wrapper each.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME, SERVICE_SUFFIX]
  # A2A fixes these names, and its specification documents them.
  ignore: [proto/lf]
breaking:
  use: [FILE]
