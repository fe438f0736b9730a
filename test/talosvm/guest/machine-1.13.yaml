cluster:
  discovery: {enabled: false}
