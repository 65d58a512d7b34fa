# Remembers why $generation failed.
# Uses: units
# Takes: generation record
set -e
keep_date "$generation"
printf '%s\n' "$record" | put "$generation/failed.json" 644
