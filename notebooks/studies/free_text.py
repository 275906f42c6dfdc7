"""Questions of fact that are answered in a sentence, for the semantic key."""

import random
import re
import zlib

from studies.semantic import semantic

from ratchet import Task

ELEMENTS = """hydrogen helium lithium beryllium boron carbon nitrogen oxygen fluorine neon sodium
magnesium alumin(?:i)?um silicon phosphorus sul(?:f|ph)ur chlorine argon potassium calcium scandium
titanium vanadium chromium manganese iron cobalt nickel copper zinc gallium germanium arsenic
selenium bromine krypton rubidium strontium yttrium zirconium niobium molybdenum technetium
ruthenium rhodium palladium silver cadmium indium tin antimony tellurium iodine xenon"""
CAPITALS = """Australia Canberra, Canada Ottawa, Turkey Ankara, Morocco Rabat, Nigeria Abuja,
Pakistan Islamabad, Vietnam Hanoi, Ghana Accra, Senegal Dakar, Mali Bamako, Niger Niamey,
Zambia Lusaka, Zimbabwe Harare, Namibia Windhoek, Botswana Gaborone, Malawi Lilongwe, Rwanda Kigali,
Uganda Kampala, Eritrea Asmara, Gabon Libreville, Angola Luanda, Mozambique Maputo, Laos Vientiane,
Bhutan Thimphu, Nepal Kathmandu, Oman Muscat, Qatar Doha, Jordan Amman, Armenia Yerevan,
Azerbaijan Baku, Uzbekistan Tashkent, Tajikistan Dushanbe, Kyrgyzstan Bishkek, Latvia Riga,
Estonia Tallinn, Lithuania Vilnius, Slovakia Bratislava, Slovenia Ljubljana, Albania Tirana,
Montenegro Podgorica, Belize Belmopan, Honduras Tegucigalpa, Nicaragua Managua, Ecuador Quito,
Uruguay Montevideo, Suriname Paramaribo, Guyana Georgetown, Fiji Suva, Samoa Apia, Lesotho Maseru"""


def free_text(count: int, *, pilot: bool = False) -> list[Task]:
    """Return up to `count` questions, from the fifth that is kept for pilots or from the others.

    A reply is right if it names the answer, however the sentence is put.
    """
    facts = [
        (f"Which element has atomic number {i}?", name)
        for i, name in enumerate(ELEMENTS.split(), 1)
    ]
    facts += [(f"What is the capital of {a}?", b) for a, b in map(str.split, CAPITALS.split(","))]
    tasks = [
        Task(
            f"{question} Answer in one short sentence.",
            id=question,
            key=semantic(),
            verify=_names_it,
            grade=_names_it,
            max_tokens=24,
            stop=(".", "\n"),
            data={"name": name},
        )
        for question, name in facts
    ]
    stream = random.Random(0)
    shuffled: dict[str, Task] = {}
    while len(shuffled) < len(tasks):
        task = stream.choice(tasks)
        shuffled.setdefault(task.id, task)
    return [t for t in shuffled.values() if (zlib.crc32(t.id.encode()) % 5 == 0) == pilot][:count]


def _names_it(reply: str, task: Task) -> bool:
    return re.search(rf"\b{task.data['name']}\b", reply, re.IGNORECASE) is not None


_names_it.kind = "oracle: looks for the right name"  # type: ignore[attr-defined]
