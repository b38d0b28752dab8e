extender:
  barrierSeconds: 8
  refusalSeconds: 1.5
  nominateAboveNodes: 3
  leaseSeconds: 5
