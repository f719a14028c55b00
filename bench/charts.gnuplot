# Draws the charts in the current folder, from the columns that scripts/bench puts in `data`: suite,
# subject, block size, and the median, least and greatest rate. The background is transparent, and
# every colour shows on both white and black.
ink = "#7d8590"
ours = "#2f81f7"
theirs = "#d9730d"
set datafile separator tab
set border 3 linecolor rgb ink
set tics nomirror out scale 0.5 textcolor rgb ink
set grid ytics linetype 1 linecolor rgb "#c07d8590"
set key tmargin center horizontal reverse Left samplen 2 width 1 textcolor rgb ink
set yrange [0:*]
set errorbars 0.6

rows(pattern) = sprintf("< grep -P '^%s\\t' '%s'", pattern, data)
has(suite) = system(sprintf("grep -cP '^%s\\t' '%s' || true", suite, data)) + 0 > 0

array suites = ["libnfs v3", "NFSv4.2 sizes", "NVMe-oF sizes"]
array titles = ["NFSv3, loopback TCP", "NFSv4.2, emulated RDMA", "NVMe-oF, emulated RDMA"]
array peers = ["Ganesha", "nfsd", "nvmet"]
panels = sum [i = 1:3] has(suites[i])
if (panels > 0) {
  set terminal svg size 320 * panels, 340 font "sans-serif,13" noenhanced
  set output "throughput.svg"
  set multiplot layout 1, panels
  set logscale x 2
  set xrange [3000:1400000]
  set xtics ("4K" 4096, "16K" 16384, "64K" 65536, "256K" 262144, "1M" 1048576)
  set xlabel "Block size, bytes" textcolor rgb ink
  set ylabel "Cached reads, MiB/s" textcolor rgb ink
  set offsets 0, 0, graph 0.02, 0
  mib(n) = column(n) * column(3) / 1048576
  do for [i = 1:3] {
    if (has(suites[i])) {
      set title titles[i] textcolor rgb ink
      plot rows(suites[i] . "\\tcasement") using 3:(mib(4)):(mib(5)):(mib(6)) with yerrorlines \
          linewidth 2 pointtype 7 pointsize 0.6 linecolor rgb ours title "Casement", \
        rows(suites[i] . "\\t(ganesha|kernel)") using 3:(mib(4)):(mib(5)):(mib(6)) with yerrorlines \
          linewidth 2 pointtype 5 pointsize 0.6 linecolor rgb theirs title peers[i]
    }
  }
  unset multiplot
}

if (has("strategies")) {
  set terminal svg size 720, 320 font "sans-serif,13" noenhanced
  set output "strategies.svg"
  set multiplot layout 1, 2
  unset logscale x
  unset xlabel
  unset key
  set xtics auto scale 0
  set xrange [-0.6:3.6]
  set offsets 0, 0, graph 0.1, 0
  set ylabel "Run time ÷ reads, µs (lower is better)" textcolor rgb ink
  set style fill solid noborder
  set boxwidth 0.6
  do for [block in "4096 524288"] {
    set title sprintf("%d KiB at depth 16, emulated RDMA", block / 1024) textcolor rgb ink
    cells = rows("strategies\\t\\w+\\t" . block)
    plot cells using 0:(1e6 / $4):xtic(2) with boxes linecolor rgb ours, \
      cells using 0:(1e6 / $6):(0):(1e6 / $5 - 1e6 / $6) with vectors \
        nohead linewidth 2 linecolor rgb theirs
  }
  unset multiplot
}
