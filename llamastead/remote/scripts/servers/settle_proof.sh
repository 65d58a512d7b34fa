# Records the proof of a server that is back on its previous generation.
# Takes: name proof
printf '%s\n' "$proof" | put "$STATE/servers/$name/proof.json" 644
