agents:
  planner:
    url: http://planner:3000
