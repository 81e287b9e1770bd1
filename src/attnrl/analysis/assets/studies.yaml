# What a report knows about the built-in studies.

# The known attentions and vector models, in the order of tables and legends: controls first.
# Each color is from the palette in reporting/style.py.
variant_colors:
  ff: gray
  none: orange
  uniform: sky_blue
  fam: green
  vam: blue
  dam: vermilion
  branch: purple
  mask: black
  self: wine
  query: olive
  mlp: gray
  lstm: blue
  gru: green
  conv1d_lstm: vermilion
  transformer: purple

# A metric without a title is shown by its name.
metric_titles:
  score: Final score
  area: Area under the curve
  drop: Drop from the training condition
  mean_q: Mean Q
  q_swing: Q fluctuation
  true_return: True return
  reached_flag: Fraction that reach the flag

# Each file is a CSV table in this directory. CREDITS.md has the sources.
published_scores:
  - {file: ling2020_table3_scores.csv, authors: Ling et al., total_steps: "80,000,000"} # 1,000 stages of 80,000 steps
  - {file: fukui_table1_scores.csv, authors: Fukui et al., total_steps: not stated}

# Other libraries' agents. A report shows a source's scores only for runs that have all values of its protocol.
published_baselines:
  file: published_atari_scores.csv
  common_protocol:
    env.frame_skip: 4
    env.max_frames: 108000
    env.full_action_space: false
    env.mode: null
    env.difficulty: null
    env.wrappers: []
    eval.round_steps: null
  protocols:
    DQN Zoo: {env.sticky_actions: 0, env.noop_max: 30, env.fire_on_reset: false}
    Dopamine: {env.sticky_actions: 0.25, env.noop_max: 0, env.fire_on_reset: false}
    SB3: {env.sticky_actions: 0, env.noop_max: 30, env.fire_on_reset: true}
    CleanRL: {env.sticky_actions: 0, env.noop_max: 30, env.fire_on_reset: true}

published_timings:
  - {file: ling2020_table2_ms_per_step.csv, authors: Ling et al., hardware: 12 workers on a 6-core i7-6800K}
