"""Lists of points, as people and programs write them."""

import pytest

from flowrecon.io.points import read_points


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "p.csv").write_bytes(text.encode(encoding))
    return read_points(tmp_path / "p.csv")


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n12.5,30\n7,0.25\n",
        "\ufeffY , X\r\n30, 12.5\r\n,\r\n0.25, 7",
        'Marked on Monday\n\n"x (px)";"y (px)";\n12,5;30;\n7;0,25;\n',
        'x,y\n"12,5",30\n7,"0,25"\n',
        "sep=;\nx;y\n1.25E+01;30\n+7;.25\n",
        " \tArea\tMean\tX\tY\n1\t0\t9\t12.5\t30\n2\t0\t9\t7\t0.25\n",
        " ,Label,X,Y,XM,YM\n1,a.tif,12.5,30,1,1\n2,a.tif,7,0.25,1,1\n",
        "index,axis-0,axis-1\n0,30,12.5\n1,0.25,7\n",
        "# x y\n12.5  30\n# the second\n 7 0.25\n",
        "x,y\n[px],[px]\n12.5 px,30\n7,0.25\n",
        "12.5,30\n7 , 0.25\n",
        "(12.5, 30),\n[7, 0.25]\n",
        "12,5;30\n7\t0,25\n",
        "12,5 30\n7, 0,25\n",
    ],
)
def test_each_spelling_gives_the_same_points(tmp_path, text):
    assert read(tmp_path, text)[:3] == (["0", "1"], [(12.5, 30), (7, 0.25)], ())


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        ("index,axis-0,axis-1,axis-2\n0,3.0,30,12.5\n1,3,0.25,7\n", (3,)),
        ("index,axis-1,axis-2\n0,30,12.5\n1,0.25,7\n", ()),
        (" ,X,Y,Slice\n1,12.5,30,4\n2,7,0.25,4\n", (3,)),
        (" ,X (px),Y (px),Ch,Slice,Frame\n1,12.5,30,1,2,4\n2,7,0.25,1,2,4\n", (3,)),
        ("slice,y,x,\n4,30,12.5,1\n4,0.25,7,2\n", (3,)),
        ("frame,x,y\n0,12.5,30\n0,7,0.25\n", (0,)),
        ("frame,x,y\n50,12.5,30\n50,7,0.25\n", (49, 50)),
        ("frame,x,y\na.png,12.5,30\na.png,7,0.25\n", ()),
    ],
)
def test_a_table_may_say_in_which_frame_its_points_were_marked(tmp_path, text, frames):
    assert read(tmp_path, text)[1:3] == ([(12.5, 30), (7, 0.25)], frames)


def test_points_keep_their_names(tmp_path):
    assert read(tmp_path, 'x,y,Name\n1,2,"paw, left"\n3,4,Öhr\n').names == ["paw, left", "Öhr"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no points"),
        ("x,y\n", "no points"),
        ("1,12,30\n", "line 1 is not two numbers"),
        ("row,column\n1,2\n", "head its coordinates x and y"),
        ("x,y\n1,2\n3\n", "line 3 has '' for y"),
        ("x,y\nnan,2\n", "line 2 has 'nan' for x"),
        ("x,y\n12,5,30\n", "line 2 has more cells"),
        ("x;y\n1,024;3\n", "thousands or decimals"),
        ("x (µm),y (µm)\n1,2\n", "in pixels"),
        ("name,x,y\na,1,2\nTotal,1,2\n", "line 3 sums up"),
        ("x,y,x,y\n1,2,3,4\n", "one column x"),
        ("index,axis-0,axis-1,axis-2,axis-3\n0,0,0,1,2\n", "more than three axes"),
        ("index,axis-0,axis-1,axis-2\n0,0,1,2\n1,4.0,1,2\n", "line 3 has frame 4"),
        ("index,axis-0,axis-1,axis-2\n0,0.5,1,2\n", "no frame's number"),
        ("point,frame,x,y\na,0,1,2\na,1,1,2\n", "marked in one frame"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"p.csv.*{cause}"):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read(tmp_path, "x,y\n1,2\n", "utf-16")
