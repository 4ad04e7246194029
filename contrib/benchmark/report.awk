# Turns lines of "STACK ROW NANOSECONDS HOP_BEFORE HOP_AFTER" into tables or a gnuplot script.
# Variables: format (text, markdown or plot), stack_list and row_list (both split at spaces).

BEGIN {
    RATIO_CAP = 4
    # The hops of one placement lie within the width. Less than the gap apart is noise, not a second one.
    PLACEMENT_WIDTH = 1.5
    PLACEMENT_GAP = 1.8
    stacks = split(stack_list, stack, " ")
    rows = split(row_list, row, " ")
    for (s = 1; s <= stacks; ++s) {
        if (stack[s] ~ /^(ob1|ucx)$/) rivals[1] = rivals[1] " " stack[s]
        if (stack[s] ~ /^(ob1|ucx)/) rivals[2] = rivals[2] " " stack[s]
    }
    rival_sets = (rivals[1] != "") + (rivals[2] != rivals[1])
    if (rivals[1] == "") rivals[1] = rivals[2]
}

{ key[NR] = ($2 ~ /^limit-/ ? "limit" : $1) SUBSEP $2; row_of[NR] = $2; time[NR] = $3; before[NR] = $4; after[NR] = $5 }

END {
    find_placements()
    collect_samples()
    choose_placements()
    if (format == "plot") plot()
    else for (n = 1; n <= shown_count; ++n) table(shown[n])
    if (format == "text") printf "%d of %d samples were dropped because the cores moved or were disturbed.\n", dropped, NR
}

function within(hop, start) { return hop >= start && hop <= start * PLACEMENT_WIDTH }

# The start of the range of hops that holds the most samples, among those that are distinct from the
# range at `taken`. Also fills typical[START] with each range's mean hop.
function busiest_range(taken,    i, count, start, hop, held, sum, most, best) {
    for (i = 1; i <= NR; ++i) ++count[int(before[i])]
    for (start in count) {
        held = sum = 0
        for (hop in count) if (within(hop + 0, start + 0)) { held += count[hop]; sum += count[hop] * hop }
        typical[start] = sum / held
        if (taken && !distinct(typical[start], typical[taken])) continue
        if (held > most || (held == most && start + 0 < best)) { most = held; best = start + 0 }
    }
    return best
}

function distinct(a, b) { return a >= b * PLACEMENT_GAP || b >= a * PLACEMENT_GAP }

function find_placements(    first, second) {
    first = busiest_range(0)
    second = busiest_range(first)
    placements = second ? 2 : 1
    range[1] = second && second < first ? second : first
    range[2] = second < first ? first : second
    name[1] = second ? "Near cores" : "One placement of the cores"
    name[2] = "Far cores"
}

# Sets shown[1..shown_count] to the placements that have samples for at least half the rows.
function choose_placements(    p) {
    for (p = 1; p <= placements; ++p) {
        if (2 * rows_sampled[p] >= rows) shown[++shown_count] = p
        else if (format != "plot") printf "%s: samples for only %d of %d rows.\n\n", title(p), rows_sampled[p], rows
    }
}

function collect_samples(    i, p) {
    dropped = NR
    for (i = 1; i <= NR; ++i) {
        for (p = 1; p <= placements; ++p) {
            if (!within(before[i], range[p]) || !within(after[i], range[p])) continue
            --dropped
            times[p, key[i]] = times[p, key[i]] " " time[i]
            if (!sampled[p, row_of[i]]++) ++rows_sampled[p]
        }
    }
}

# Of a list of numbers; 0 if it is empty.
function median(list,    n, value, i, j, moved) {
    n = split(list, value, " ")
    for (i = 2; i <= n; ++i) {
        moved = value[i] + 0
        for (j = i; j > 1 && value[j - 1] + 0 > moved; --j) value[j] = value[j - 1]
        value[j] = moved
    }
    return (value[int((n + 1) / 2)] + value[int(n / 2) + 1]) / 2
}

function time_of(p, stack_name, row_name) { return median(times[p, stack_name, row_name]) }

# The fastest rival's time over Godwit's; 0 unless Godwit and every one of them have a sample.
function ratio(p, row_name, rival_list,    n, rival, i, t, best, own) {
    n = split(rival_list, rival, " ")
    for (i = 1; i <= n; ++i) {
        t = time_of(p, rival[i], row_name)
        if (i == 1 || t < best) best = t
    }
    own = time_of(p, "godwit", row_name)
    return own ? best / own : 0
}

function duration(ns) {
    if (!ns) return "-"
    if (ns < 999.5) return sprintf("%.3g ns", ns)
    if (ns < 999500) return sprintf("%.3g us", ns / 1e3)
    return ns < 999.5e6 ? sprintf("%.3g ms", ns / 1e6) : sprintf("%.3g s", ns / 1e9)
}

function first_cell(text) { return sprintf(format == "text" ? "%-28s" : "| %s |", text) }
function cell(text) { return sprintf(format == "text" ? " %10s" : " %s |", text) }

function ratio_cell(value) {
    if (!value) return cell("-")
    if (value >= 0.995) return cell(sprintf("%.2f", value))
    return cell(sprintf(format == "text" ? "! %.2f" : "**%.2f**", value))
}

function title(p) {
    return sprintf("%s (one cache-line hop: %d ns)", name[p], typical[range[p]] + 0.5)
}

function table(p,    line, s, r, set, limits) {
    print (format == "text" ? "" : "### ") title(p) "\n"
    line = first_cell("row")
    for (s = 1; s <= stacks; ++s) line = line cell(stack[s])
    for (set = 1; set <= rival_sets; ++set) line = line cell(set < rival_sets ? "x ob1/ucx" : "x best")
    print line
    if (format == "markdown") {
        line = first_cell("---")
        for (s = 1; s <= stacks + rival_sets; ++s) line = line cell("---:")
        print line
    }
    for (r = 1; r <= rows; ++r) {
        if (row[r] ~ /^limit-/) {
            limits = limits sprintf(", %s B in %s", substr(row[r], index(row[r], "/") + 1), duration(time_of(p, "limit", row[r])))
            continue
        }
        line = first_cell(row[r])
        for (s = 1; s <= stacks; ++s) line = line cell(duration(time_of(p, stack[s], row[r])))
        for (set = 1; set <= rival_sets; ++set) line = line ratio_cell(ratio(p, row[r], rivals[set]))
        print line
    }
    print ""
    if (limits) print "Without MPI, two cores copy a streamed message of " substr(limits, 3) ".\n"
    for (set = 1; set <= rival_sets; ++set) score(p, rivals[set])
}

function score(p, rival_list,    r, value, wanted, scored, losses, logs, worst, worst_row) {
    for (r = 1; r <= rows; ++r) {
        wanted += row[r] !~ /^limit-/
        if (!(value = ratio(p, row[r], rival_list))) continue
        if (!scored++ || value < worst) { worst = value; worst_row = row[r] }
        losses += value < 0.995
        logs += log(value < RATIO_CAP ? value : RATIO_CAP)
    }
    if (!scored) return
    gsub(/ /, ", ", rival_list)
    printf "Against the best of %s: geometric mean %.2fx on %d of %d rows; %d slower; worst %.2fx (%s).\n\n",
        substr(rival_list, 3), exp(logs / scored), scored, wanted, losses, worst, worst_row
}

function plot(    i) {
    printf "set terminal svg size 1000,%d font 'sans,12' background 'white'\n", 380 * shown_count
    printf "set multiplot layout %d,2\n", shown_count
    print "set logscale xy; set grid; set key top left reverse Left; set xlabel 'message size'"
    print "set xtics ('8 B' 8, '256 B' 256, '8 KiB' 8192, '256 KiB' 2**18, '8 MiB' 2**23)"
    print "set ytics ('10 ns' 10, '100 ns' 100, '1 us' 1e3, '10 us' 1e4, '100 us' 1e5, '1 ms' 1e6, '10 ms' 1e7)"
    print "set xrange [4:2**27]; set yrange [10:5e7]; set ylabel 'time per message'"
    for (i = 1; i <= shown_count; ++i) {
        panel(shown[i], "pingpong")
        panel(shown[i], "stream")
    }
    print "unset multiplot"
}

function panel(p, pattern,    s, r, part, t) {
    printf "set title '%s: %s'\nplot ", pattern, title(p)
    for (s = 1; s <= stacks; ++s) {
        printf "'-' with linespoints pointsize 0.5 linewidth %d title '%s'%s",
            stack[s] == "godwit" ? 3 : 1, stack[s], s < stacks ? ", " : "\n"
    }
    for (s = 1; s <= stacks; ++s) {
        for (r = 1; r <= rows; ++r) {
            split(row[r], part, "/")
            if (part[1] == pattern && part[2] > 0 && (t = time_of(p, stack[s], row[r]))) print part[2], t
        }
        print "e"
    }
}
