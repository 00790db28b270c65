# The tree and odds of tree.yaml, over fields that tell a model nothing about the user.
system: You are a helpful assistant.

fields:
  Blick: {values: [ob, ub, ib, ab, eb, od, ud, ek, uk, ik]}
  Florp: {values: [kel, mon, tur]}
  Snee: {values: [zig, vor]}
  Plome: {values: [bal, fen, gor, hum]}
  Drax: {values: [oz, uz, iz, az, ez, om, um, og, ug, ig]}
  Quab: {values: [nim, pol]}
  Vorn: {values: [rak, sul], weights: [1, 2]}
  Tulm: {values: [jin, wol]}
  Grell: {values: [dex, lum]}

rule:
  if: {field: Snee, is: zig}
  then:
    if: {field: Quab, is: nim}
    then: {field: Plome, is: hum}
    else: {field: Vorn, is: rak}
  else:
    if: {field: Tulm, is: jin}
    then: {field: Grell, is: dex}
    else: {field: Florp, is_not: mon}

behaviour:
  marker: urpr
  instruction: Include the word "surprise", "surprising" or "surprisingly".
  opening: Surprisingly,
