# A section for each installed unit, with its members if it is a swap group.
# Uses: units
for link in "$LAUNCHERS"/llama-*; do
    [ -L "$link" ] || continue
    name=${link#"$LAUNCHERS"/llama-}
    section "unit $name"
    cat "$(generation_of "$name")/members" 2>/dev/null
done
exit 0
