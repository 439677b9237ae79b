# Draws the README's plot from headline.tsv: cd docs && gnuplot headline.gnuplot
set datafile separator tab
stats "headline.tsv" using 3 nooutput

set terminal svg size 760, 70 + 24 * STATS_records font "sans-serif,13" noenhanced background "white"
set output "headline.svg"
unset key
set border 1
set tics nomirror scale 0
set lmargin 28
set xlabel "Our rate over the peer's, on a logarithmic scale"
set logscale x 2
set xrange [STATS_min / 1.5 : STATS_max * 3.4]
set yrange [STATS_records - 0.3 : -0.7]
set format x "%g"
set arrow from 1, graph 0 to 1, graph 1 nohead front

# A bar runs from 1, which is level with the peer.
left(ratio) = ratio < 1 ? ratio : 1
right(ratio) = ratio < 1 ? 1 : ratio
plot "headline.tsv" using 3:0:(left($3)):(right($3)):($0 - 0.34):($0 + 0.34):($3 < 1 ? 0xd95f02 : 0x2b6cb0):ytic(1) \
       with boxxyerror linecolor rgb variable fillstyle solid noborder, \
     "" using (right($3)):0:(strcol(3) . " × " . strcol(2)) with labels left offset 0.6, 0
