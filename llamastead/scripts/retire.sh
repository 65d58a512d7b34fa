exclusively
retire "$name"
