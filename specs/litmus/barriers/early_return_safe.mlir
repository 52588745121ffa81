// VERDICT: safe
// RULE: A lane that returned early still counts at its wave's barrier.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @early_return()
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %done = arith.cmpi uge, %t, %c64 : index
    cf.cond_br %done, ^leave, ^stay
  ^leave:
    gpu.return
  ^stay:
    gpu.barrier
    gpu.return
  }
}
