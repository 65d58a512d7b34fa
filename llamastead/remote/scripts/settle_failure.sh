# Remembers why $generation failed.
set -e
keep_date "$generation"
printf '%s\n' "$record" | put "$generation/failed.json" 644
