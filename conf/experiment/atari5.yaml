# @package _global_
# Aitchison et al. 2023: the five Atari games whose scores best predict the median over all 57.
study: atari5
total_steps: 2_000_000 # the report has published scores at 1M, 2M and 10M steps
hydra:
  sweeper:
    params:
      env.id: BattleZone,DoubleDunk,NameThisGame,Phoenix,Qbert
